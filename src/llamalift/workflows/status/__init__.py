"""`status`: how each server is, and what it costs. Read `workflow.py` first."""
