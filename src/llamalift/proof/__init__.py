"""Logs in, verdict out. Pure, and standard library only."""
