"""A stack for the length of a `with` block. Read `workflow.py` first."""
