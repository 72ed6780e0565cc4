"""The arguments that llama-server is started with."""
