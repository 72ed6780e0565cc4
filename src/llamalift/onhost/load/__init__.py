"""The load generator that `bench` runs."""
