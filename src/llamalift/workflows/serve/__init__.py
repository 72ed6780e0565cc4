"""`serve`: from a model's name to a stack file, and from that to a server."""
