"""The `cache` command: what llamalift keeps on this computer, and pruning it."""
