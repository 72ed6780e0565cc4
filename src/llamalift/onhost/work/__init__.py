"""The user's jobs, copies, packages and kept folders."""
