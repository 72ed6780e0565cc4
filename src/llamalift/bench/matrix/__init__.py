"""The cells of a benchmark, and what they may cost."""
