"""Moved."""  # TRANSITION

from llamalift.plan.slurm_job import (
    EXPOSED,
    allocation_of,
    plan_job,
    require_suits_slurm,
    why_another,
)

__all__ = ["EXPOSED", "allocation_of", "plan_job", "require_suits_slurm", "why_another"]
