"""A project on disk, its state, and what is done to its machines below Pulumi."""
