"""The line that says, before a machine is rented, when it will stop."""

import os
import re
import time

from llamalift.clouds import open_cloud
from llamalift.planner.warnings import REAP_GAP
from llamalift.project.project import Project
from llamalift.project.reap_state import last_success, read_timer_variables
from llamalift.spec.sections.guard import GuardSpec
from llamalift.spec.sections.machine import MachineSpec
from llamalift.values.clouds import CloudInfo
from llamalift.values.progress import duration

_NOTHING = "Nothing will stop the machine"
_INSTALL = "Run `llamalift reap --install`."


def describe_stop(project: Project, machine: MachineSpec, guard: GuardSpec) -> str:
    """Say what will stop a rented machine and when, or that nothing will."""
    if guard.enforcer == "none":
        cause = "guard.enforce is none" if guard.limited else "the stack has no guard"
        return f"{_NOTHING}: {cause}, so it bills until `llamalift down`."
    when = _describe_limits(guard)
    if guard.enforcer == "reap":
        return _describe_reap(project, machine, when)
    line = f"The machine will stop itself {when}, which erases its disk"
    keyed = [cloud for cloud in _usable_clouds(machine) if cloud.guard_needs_account_key]
    keys = " or ".join(cloud.key_name for cloud in keyed)
    if not keys:
        return f"{line}."
    line += f"; for that it gets your {keys} once SSH is up"
    if any(cloud.rents_containers for cloud in machine.cloud_rows):
        line += f", but only if it is rented from {' or '.join(cloud.name for cloud in keyed)}"
        if len(keyed) > 1:
            line += ", and only that cloud's key"
    elif len(machine.clouds) > 1:
        line += ", but only the key of the cloud that it is rented from"
    return f"{line}."


def is_reaped(project: Project, machine: MachineSpec) -> bool:
    """Return whether this computer's `reap` timer works, and has the keys to stop the machine."""
    exported = read_timer_variables()
    if exported is None or time.time() - (last_success(project) or 0) > REAP_GAP:
        return False
    return all(key in exported for key in _list_timer_keys(machine))


def _describe_reap(project: Project, machine: MachineSpec, when: str) -> str:
    age = time.time() - (last_success(project) or 0)
    exported = read_timer_variables()
    if exported is None:
        lack = "guard.enforce is reap, and this computer has no timer for it"
        if age > REAP_GAP:
            return f"{_NOTHING}: {lack}. {_INSTALL}"
        # It may have been run by hand, from cron, or by a colleague's timer.
        return (
            f"{_NOTHING} unless `llamalift reap` is run {when}: {lack}, though one ran "
            f"{_span(max(age, 0))} ago. {_INSTALL}"
        )
    if missing := [key for key in _list_timer_keys(machine) if key not in exported]:
        return f"{_NOTHING}: the `reap` timer was installed without {missing[0]}. {_INSTALL}"
    if age > REAP_GAP:
        return (
            f"{_NOTHING}: the `reap` timer has not succeeded in the last hour. "
            "`llamalift reap --install` shows why, or starts it again."
        )
    conditions = ["this computer is awake"]
    for cloud in machine.cloud_rows:
        if cloud.expiring_credentials:
            conditions.append(f"its {cloud.expiring_credentials} have not expired")
    return (
        f"The `reap` timer will stop the machine {when}, which erases its disk, but only while "
        f"{' and '.join(conditions)}."
    )


def _describe_limits(guard: GuardSpec) -> str:
    limits = []
    if guard.max_hours:
        limits.append(f"after {_span(guard.max_hours * 3600)}")
    if guard.idle_minutes:
        limits.append(f"after {_span(guard.idle_minutes * 60)} idle")
    return ", or ".join(limits)


def _span(seconds: float) -> str:
    """Return a length of time without a last part that is zero, as in "8 h"."""
    return re.sub(r" 0 (min|s)$", "", duration(seconds))


def _usable_clouds(machine: MachineSpec) -> list[CloudInfo]:
    """Return the stack's clouds, less those of a list that have no credentials."""
    clouds = machine.cloud_rows
    return [cloud for cloud in clouds if len(clouds) == 1 or open_cloud(cloud.name).has_key()]


def _list_timer_keys(machine: MachineSpec) -> list[str]:
    """Name the variables that the `reap` timer needs. Credentials in a file it finds by itself."""
    return [
        cloud.key_name
        for cloud in _usable_clouds(machine)
        if not cloud.sign_in
        and (cloud.key_name in os.environ or not open_cloud(cloud.name).has_key())
    ]
