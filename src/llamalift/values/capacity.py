"""Moved."""  # TRANSITION

from llamalift.values.facts import Capacity

__all__ = ["Capacity"]
