"""The agent: what runs on the host. Standard library only, Python 3.9, packed as one zipapp."""
