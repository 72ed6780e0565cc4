"""The agent: what runs on the host. Standard library only, Python 3.10, packed as one zipapp."""
