"""How much memory models take, and what fits a machine."""
