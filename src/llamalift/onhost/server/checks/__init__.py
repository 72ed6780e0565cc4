"""Asking a server that runs how it is, and trying it with real requests."""
