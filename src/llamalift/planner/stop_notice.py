"""The line that says, before a machine is rented, when it will stop."""

import re
import shlex
import time

from llamalift.clouds import open_cloud
from llamalift.planner.warnings import REAP_GAP
from llamalift.project.project import Project
from llamalift.spec.sections.guard import GuardSpec
from llamalift.spec.sections.machine import MachineSpec
from llamalift.values.progress import duration
from llamalift.workflows.reap import timer
from llamalift.workflows.reap.last_run import last_success

_NOTHING = "Nothing will stop the machine"
_INSTALL = "Run `llamalift reap --install`."


def describe_stop(project: Project, machine: MachineSpec, guard: GuardSpec) -> str:
    """Say what will stop a rented machine and when, or that nothing will."""
    if guard.enforcer == "none":
        cause = "guard.enforce is none" if guard.limited else "the stack has no guard"
        return f"{_NOTHING}: {cause}, so it bills until `llamalift down`."
    when, keys = _describe_limits(guard), _key_variables(machine)
    if guard.enforcer == "reap":
        return _describe_reap(project, when, keys, on_aws="aws" in machine.clouds)
    line = f"The machine will stop itself {when}, which erases its disk"
    if keys:
        return f"{line}; for that it gets your {' or '.join(keys)} once SSH is up."
    return f"{line}."


def _describe_reap(project: Project, when: str, keys: list[str], *, on_aws: bool) -> str:
    age = time.time() - (last_success(project) or 0)
    exported = _timer_variables()
    if exported is None:
        lack = "guard.enforce is reap, and this computer has no timer for it"
        if age > REAP_GAP:
            return f"{_NOTHING}: {lack}. {_INSTALL}"
        # It may have been run by hand, from cron, or by a colleague's timer.
        return (
            f"{_NOTHING} unless `llamalift reap` is run {when}: {lack}, though one ran "
            f"{_span(max(age, 0))} ago. {_INSTALL}"
        )
    if missing := [key for key in keys if key not in exported]:
        return f"{_NOTHING}: the `reap` timer was installed without {missing[0]}. {_INSTALL}"
    if age > REAP_GAP:
        return (
            f"{_NOTHING}: the `reap` timer has not succeeded in the last hour. "
            "`llamalift reap --install` shows why, or starts it again."
        )
    signed_in = " and its AWS credentials have not expired" if on_aws else ""
    return (
        f"The `reap` timer will stop the machine {when}, which erases its disk, but only while "
        f"this computer is awake{signed_in}."
    )


def _describe_limits(guard: GuardSpec) -> str:
    limits = []
    if guard.max_hours:
        limits.append(f"after {_span(guard.max_hours * 3600)}")
    if guard.idle_minutes:
        limits.append(f"after {_span(guard.idle_minutes * 60)} idle")
    return ", or ".join(limits)


def _span(seconds: float) -> str:
    return re.sub(r" 0 (min|s)$", "", duration(seconds))


def _key_variables(machine: MachineSpec) -> list[str]:
    """Name the keys that a stop may take. On AWS a power-off ends the bill, and takes none."""
    clouds = [open_cloud(name) for name in machine.clouds if name != "aws"]
    return [cloud.key_name for cloud in clouds if cloud.has_key() or len(machine.clouds) == 1]


def _timer_variables() -> set[str] | None:
    """Name the variables that the timer has a copy of. None if there is no timer."""
    try:
        words = shlex.split(timer.script_path().read_text("utf-8", "replace"))
    except (OSError, ValueError):
        return None
    return {name for name, _, value in (word.partition("=") for word in words) if value}
