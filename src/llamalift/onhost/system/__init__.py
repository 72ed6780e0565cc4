"""The host's own programs, processes and devices."""
