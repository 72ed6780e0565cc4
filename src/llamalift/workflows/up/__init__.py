"""`up`: from a stack file to a proven server. Read `workflow.py` first.

This file imports nothing, so that `head_start.py` can run before the rest is loaded.
"""
