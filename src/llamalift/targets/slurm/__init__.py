"""Slurm jobs on a cluster."""
