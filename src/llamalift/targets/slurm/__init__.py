"""Slurm jobs on a cluster. `target.SlurmTarget` joins the files here."""
