"""Copying files to a host and from it."""
