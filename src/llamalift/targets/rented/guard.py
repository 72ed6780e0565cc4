"""The guard, from this computer: arming it, moving its deadline, and hearing from it."""

import time
from typing import Any

from llamalift.clouds.protocol import Status
from llamalift.debug import suppress
from llamalift.errors import BadInput, LlamaliftError
from llamalift.files import fingerprint
from llamalift.onhost.guard.files import BACKSTOP
from llamalift.project import records
from llamalift.project.project import Project
from llamalift.spec.sections.guard import GuardSpec
from llamalift.targets.access import agent_on
from llamalift.targets.rented.accounts import cloud_of
from llamalift.values.machine import History, Limits, Machine
from llamalift.values.progress import duration


def limits_of(guard: GuardSpec) -> Limits | None:
    if (enforce := guard.enforcer) == "none":
        return None
    return Limits(max_hours=guard.max_hours, idle_minutes=guard.idle_minutes, enforce=enforce)


def deadline(machine: Machine, history: History) -> float | None:
    hours = machine.limits and machine.limits.max_hours
    return machine.launched_at + hours * 3600 + history.extended if hours else None


def require_time_left(project: Project, machine: Machine, guard: GuardSpec) -> None:
    """A limit that is new or shorter must not erase the disk in the course of an `up`."""
    wanted = machine.model_copy(update={"limits": limits_of(guard)})
    if not (machine.offer and machine.host_key) or wanted.limits == machine.limits:
        return
    if (end := deadline(wanted, records.history_of(project, machine))) and end < time.time():
        age = duration(time.time() - machine.launched_at)
        raise BadInput(
            f"guard.max_hours counts from the launch, {age} ago, so {guard.max_hours:g} would stop "
            "the machine at once. Raise it."
        )


def orders(machine: Machine) -> str | None:
    """A digest of what the host should have been told. A new cloud key changes it."""
    return fingerprint([machine.limits.plain(), _requests(machine)]) if machine.limits else None


def arm(project: Project, machine: Machine, key: str, history: History | None = None) -> Machine:
    """Have the host follow the machine's limits, or with none, follow none."""
    limits, settings = machine.limits, None
    if limits:
        history, now = history or records.history_of(project, machine, strict=True), time.time()
        end = deadline(machine, history)
        # As lengths of time, since the host's clock may differ from ours.
        settings = {
            "stack": machine.stack,
            "left": None if end is None else end - now,
            "idle": limits.idle_minutes and limits.idle_minutes * 60,
            "hold": max(0, history.held_until - now),
            "span": limits.max_hours and limits.max_hours * 3600,
            "acts": limits.enforce == "host",
            "requests": _requests(machine),
        }
    with agent_on(project, machine, key, 4 * machine.connect_timeout) as agent:
        agent.install()
        agent.persist(
            lambda: agent.send("arm_guard", {"settings": settings}, sudo=True), lambda _: None
        )
    return machine.model_copy(update={"armed": orders(machine)})


def backstop(machine: Machine) -> str | None:
    """A first-boot script that powers off a machine that we never reach to arm."""
    limits = machine.limits
    if not limits or limits.enforce != "host" or _requests(machine):
        return None
    spans = [limits.max_hours * 3600] if limits.max_hours else []
    spans += [machine.boot_timeout + limits.idle_minutes * 60] if limits.idle_minutes else []
    return BACKSTOP.format(seconds=round(min(spans)))


def extend(project: Project, machine: Machine, key: str, seconds: float) -> str | None:
    """Returns a warning, if any."""
    if machine.job:
        raise BadInput(
            f"Only the cluster's staff can give {machine} more time. Raise machine.slurm.hours, "
            "and run `llamalift up --replace`."
        )
    if not machine.limits:
        raise BadInput(f"The stack {machine.stack} has no guard, so there is nothing to extend.")
    history, now = records.history_of(project, machine, strict=True), time.time()
    if end := deadline(machine, history):
        changes = {"extended": history.extended + max(0, now - end) + seconds}
    else:
        changes = {"held_until": max(now, history.held_until) + seconds}
    warning = None
    try:
        arm(project, machine, key, history.model_copy(update=changes))
    except LlamaliftError as error:
        if machine.limits.enforce == "host":
            raise LlamaliftError(f"{error}\nThe host was not told, so nothing has moved.") from None
        warning = f"The host was not told, so its warnings name the old time. {error}"
    records.update_history(project, machine, strict=True, **changes)
    return warning


def restart_clock(project: Project, machine: Machine) -> None:
    records.update_history(
        project, machine, strict=True, extended=time.time() - machine.launched_at
    )


def host_report(project: Project, machine: Machine, key: str | None) -> dict[str, Any]:
    """`left` in seconds, `why` it would then stop, `deadline_left`, a `warning`, a `problem`.

    Empty if it is not armed.
    """
    with agent_on(project, machine, key) as agent:
        return dict(agent.call("guard_state")) if agent.install(create=False) else {}


def warnings(project: Project, machine: Machine, private_key: str | None) -> list[str]:
    """What someone who uses the machine now should hear."""
    with suppress(LlamaliftError):
        if machine.limits:
            said = host_report(project, machine, private_key)
            return [said[name] for name in ("warning", "problem") if said.get(name)]
    return []


def note_ending(project: Project, machine: Machine, status: Status, history: History) -> None:
    """For a machine that was found to have ended."""
    if history.ended_at is None:
        end, now = deadline(machine, history), time.time()
        by_host = machine.limits and machine.limits.enforce == "host"
        overdue = bool(by_host and end and now >= end)
        reason = history.reason if history.stopping else _why(machine, status, overdue)
        ended_at = end if overdue and status.ended_by else now
        records.update_history(project, machine, ended_at=ended_at, exact=False, reason=reason)


def _why(machine: Machine, status: Status, overdue: bool) -> str:
    """The guard's own account of it went with the disk, unless the cloud kept it."""
    if status.ended_by not in (None, "host", "quota"):
        return f"the guard stopped it: {status.ended_by}"
    limits, causes = machine.limits, []
    if limits and limits.enforce == "host":
        causes += [f"it reached max_hours ({limits.max_hours:g})"] if overdue else []
        idle = limits.idle_minutes
        causes += [f"it was idle for {duration(idle * 60)}"] if idle else []
    said = f"{machine.cloud} says it is {status.detail}"
    if status.ended_by == "host":
        return f"the guard stopped it: {', or '.join(causes)}" if causes else "it was powered off"
    # Where the cloud names a cause, or would name the host, it was not the guard.
    if causes and status.detail in ("terminated", "stopping", "unknown to the cloud"):
        return f"{said}; probably the guard stopped it: {', or '.join(causes)}"
    return f"it was stopped from outside; {said}"


def _requests(machine: Machine) -> dict[str, Any] | None:
    acts = machine.limits and machine.limits.enforce == "host"
    return cloud_of(machine).self_stop(str(machine.id)) if acts else None
