"""Using a stack's server from this computer: `connect` and `chat`."""
