"""A project's files on this computer: its state, launch records, lock files and keys."""
