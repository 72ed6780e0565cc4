"""From an empty disk to the first token: llamalift beside its peers, and beside the floor."""
