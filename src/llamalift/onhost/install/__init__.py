"""Installing an engine and what it needs."""
