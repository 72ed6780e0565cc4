"""Running the server, watching it and putting the last good one back."""
