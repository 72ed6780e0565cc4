"""Comparing GPUs, models and settings under load, on stacks that are thrown away afterwards."""
