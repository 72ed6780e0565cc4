"""What the Slurm job that the agent runs in was given."""

import os

MARK = "LLAMALIFT_IN_JOB"
"""Set by the Slurm job's main process. A user's `salloc` has Slurm's own variables too."""


def is_inside() -> bool:
    """Return whether this process runs in a Slurm job of llamalift's."""
    return MARK in os.environ


def cpus() -> int | None:
    """Return the job's cores. A site need not confine it to them, so the kernel may show all."""
    return _number("SLURM_CPUS_ON_NODE")


def memory_mib() -> int | None:
    """Return the job's memory, which Slurm states for the node, for each core or for each GPU."""
    counts = {"NODE": 1, "CPU": cpus(), "GPU": _number("SLURM_GPUS_ON_NODE")}
    for unit, count in counts.items():
        each = _number(f"SLURM_MEM_PER_{unit}")
        if each and count:
            return each * count
    return None


def environment() -> dict[str, str]:
    """Return, for the server, all that Slurm and the modules have set but no flag in disguise."""
    if not is_inside():
        return {}
    kept = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}
    return {**kept, "LLAMA_ARG_THREADS": str(cpus() or 1)}


def _number(name: str) -> int | None:
    value = os.environ.get(name, "")
    return int(value) if is_inside() and value.isdigit() else None
