"""What a plan means for the user's own work: what is kept, and what a job is told."""

import json

from llamalift.spec.sections.guard import GuardSpec
from llamalift.spec.sections.machine import MachineSpec
from llamalift.values.base import Value


class KeepPlan(Value):
    """Which folders of the host are kept, where, and how often they are copied."""

    folders: tuple[str, ...]
    name: str
    """Of their place under kept/."""
    here: str
    """That place on this computer."""
    bucket: str | None = None
    seconds: float = 600

    @property
    def place(self) -> str:
        """Where the copies lie: in the bucket, or else on this computer."""
        return f"{self.bucket}/kept/{self.name}" if self.bucket else self.here

    def identity(self) -> object:
        """Return the settings that the host has to be told of again when they change."""
        return [self.folders, self.bucket, self.seconds]


def loss_warning(machine: MachineSpec, guard: GuardSpec, keep: KeepPlan | None) -> str | None:
    """Return a warning if a stop by the guard would lose the kept folders."""
    if not (keep and machine.kind.has_guard and guard.enforcer == "host") or keep.bucket:
        return None
    return (
        f"When the guard stops the machine, {', '.join(keep.folders)} will be lost: the host "
        "cannot reach this computer. Set cache.bucket, and it copies there first."
    )


def why_host_cannot_stop(
    machine: MachineSpec, guard: GuardSpec, keep: KeepPlan | None
) -> str | None:
    """Return what would keep the machine from stopping after a job, with this computer away."""
    if not machine.kind.has_guard or guard.enforcer == "none":
        return "the stack has no guard that could stop the machine"
    if loss_warning(machine, guard, keep):
        return "without cache.bucket, a stop by the host would lose the kept folders"
    return None


def job_variables(
    paths: dict[str, str], base_url: str | None, api_key: str, venvs: list[str]
) -> dict[str, str]:
    """Return the variables that a job gets. `paths` has each model's file, by its alias."""
    alias, path = next(iter(paths.items()))
    variables = {
        "LLAMALIFT_MODEL": alias,
        "LLAMALIFT_MODEL_PATH": path,
        "LLAMALIFT_MODEL_PATHS": json.dumps(paths),
        # Output that waits in a buffer does not stream.
        "PYTHONUNBUFFERED": "1",
    }
    if venvs:
        variables["VIRTUAL_ENV"] = venvs[0]
    if base_url:
        for client in ("LLAMALIFT", "OPENAI"):
            variables |= {f"{client}_BASE_URL": base_url, f"{client}_API_KEY": api_key}
    return variables


def job_environments(root: str, *, packages: bool, bindings: bool) -> list[str]:
    """Return the virtual environments of a job, the first being its own."""
    folders = []
    if packages:
        folders.append(f"{root}/python")
    if bindings:
        folders.append(f"{root}/venv")
    return folders
