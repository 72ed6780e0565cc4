"""Reaching a host, and calling the agent on it."""
