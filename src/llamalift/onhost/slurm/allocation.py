"""What the Slurm job that we run in was given."""

import os

MARK = "LLAMALIFT_IN_JOB"
"""Set by the job's resident. Slurm's own variables are also those of a user's `salloc`."""


def is_inside() -> bool:
    return MARK in os.environ


def cpus() -> int | None:
    """A site need not confine a job to its cores, so the kernel may show them all."""
    return _number("SLURM_CPUS_ON_NODE")


def memory_mib() -> int | None:
    shares = {"NODE": 1, "CPU": cpus(), "GPU": _number("SLURM_GPUS_ON_NODE")}
    sizes = ((_number(f"SLURM_MEM_PER_{unit}") or 0) * (n or 0) for unit, n in shares.items())
    return next(filter(None, sizes), None)


def environment() -> dict[str, str]:
    """For the server: all that Slurm and the modules have set, but no flag in disguise."""
    if not is_inside():
        return {}
    kept = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}
    return {**kept, "LLAMA_ARG_THREADS": str(cpus() or 1)}


def _number(name: str) -> int | None:
    value = os.environ.get(name, "")
    return int(value) if is_inside() and value.isdigit() else None
