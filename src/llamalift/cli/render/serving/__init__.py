"""What `connect` and `chat` print."""
