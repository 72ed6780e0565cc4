"""Keeping a program running: under systemd, or as a detached process."""
