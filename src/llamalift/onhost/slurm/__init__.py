"""The agent's parts on a cluster's login node and in a Slurm job."""
