"""Working on a stack's machine: `run`, `push`, `pull`, `logs`, `ssh` and `extend`."""
