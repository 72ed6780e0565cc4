"""A Slurm job: what is asked for, and what the cluster gave."""

from llamalift.values.base import Value
from llamalift.values.progress import duration


class Allocation(Value):
    """What a job is submitted with. Another takes another job."""

    scratch: str
    cluster: str | None = None
    account: str | None = None
    partition: str | None = None
    hours: float
    gpus: int
    gpu: str | None = None
    cpus: int | None = None
    memory: float | None = None
    """GiB, where the stack names it."""
    modules: tuple[str, ...]
    sbatch_args: tuple[str, ...]
    python: str | None = None


class JobPlan(Value):
    """The Slurm job that a stack needs, sized for its models."""

    allocation: Allocation
    memory_mib: int
    prompt_cache_mib: int
    """What of that the models leave to llama-server's cache of prompts."""
    random_port: bool
    exposed: bool
    """The server listens on the node's cluster address."""

    def __str__(self) -> str:
        asked = self.allocation
        parts = []
        if asked.gpus:
            parts.append(f"{asked.gpus} x {asked.gpu or 'GPU'}")
        if asked.cpus:
            parts.append("1 CPU" if asked.cpus == 1 else f"{asked.cpus} CPUs")
        parts.append(f"{round(self.memory_mib / 1024, 2):,g} GiB of RAM")
        parts.append(duration(asked.hours * 3600))
        if asked.partition:
            parts.append(f"partition {asked.partition}")
        if asked.account:
            parts.append(f"account {asked.account}")
        return ", ".join(parts)


class Site(Value):
    """What a login on the cluster has."""

    uid: int
    home: str
    """llamalift's folder on the scratch file system."""
    python: str
    srun: tuple[str, ...]
    """It works without the login shell, which can take seconds."""
    clusters: tuple[str, ...] = ()
    """Slurm's option for a cluster other than the login node's."""


class SlurmJob(Value):
    """A job that was submitted, or is about to be, and what the cluster has given it."""

    plan: JobPlan
    site: Site
    login_key: str | None = None
    """The host key of the login node that took the job."""
    node: str | None = None
    node_address: str | None = None
    """As the login node reaches it."""
    port: int | None = None
    """Drawn on the node, for a stack that names none."""
    ends_at: float | None = None
