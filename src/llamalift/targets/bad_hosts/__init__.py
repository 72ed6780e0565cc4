"""Rented machines that are no good: telling one on arrival, and remembering it."""
