"""Checks of what a model is asked for: its purpose, and a context past the trained one."""
