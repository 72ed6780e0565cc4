"""What a machine has cost, how long it has left, and afterwards why it stopped."""

import time
from dataclasses import dataclass, replace

from llamalift.debug import log_swallowed
from llamalift.errors import LlamaliftError
from llamalift.project import records
from llamalift.project.reap_state import last_success
from llamalift.targets.protocol import Target
from llamalift.targets.rented.accounts import describe_remnant
from llamalift.values.intent import Intent
from llamalift.values.machine import History, Limits
from llamalift.workflows.health import Health
from llamalift.workflows.stack import Server, Stack


@dataclass(frozen=True, kw_only=True)
class MeterReading:
    """A machine's spend and time at one moment. A host of the user's own has neither."""

    history: History | None = None
    """Of a rented machine, running or ended."""
    price: float = 0
    """USD an hour, as of now."""
    remnant: str | None = None
    """What it still costs, if it has stopped and is yet to be deleted."""
    seconds_left: float | None = None
    """Until the guard's deadline, or a Slurm job's time limit."""
    idle_seconds_left: float | None = None
    """Until the guard stops it for being idle, if that comes first."""
    guard_problem: str | None = None
    reaped_at: float | None = None
    """When `reap` last succeeded."""

    @property
    def spend(self) -> float:
        """USD so far, estimated from the hourly price."""
        if self.history is None:
            return 0
        return self.history.spend()

    @property
    def limits(self) -> Limits | None:
        """The guard's limits, while the machine runs."""
        if self.history is None or self.history.ended_at:
            return None
        return self.history.machine.limits


def read_meter(server: Server, health: Health, intent: Intent) -> MeterReading:
    """Return the reading for a server's machine. The guard on a running host is asked too."""
    project = server.stack.project
    machine = server.machine
    target = server.target(intent)
    if not target.traits.billed:
        ends_at = None if health.state == "gone" else target.ends_at(machine)
        return MeterReading(seconds_left=_seconds_until(ends_at))
    history = records.history_of(project, machine).model_copy(update={"machine": machine})
    ends_at = None if history.ended_at else machine.deadline(history)
    reading = MeterReading(history=history, seconds_left=_seconds_until(ends_at))
    if health.remnant:
        price = health.remnant.price or 0
        return replace(reading, price=price, remnant=describe_remnant(health.remnant))
    if health.state == "gone" or health.paused:
        return reading
    reading = replace(reading, price=machine.price)
    if not machine.limits:
        return reading
    problem, idle_seconds_left = _ask_guard(server, target)
    return replace(
        reading,
        idle_seconds_left=idle_seconds_left,
        guard_problem=problem,
        reaped_at=last_success(project),
    )


def read_last_meter(stack: Stack) -> MeterReading:
    """Return the reading for the machine that ended last, of a stack that has none now."""
    ended = [each for each in records.histories(stack.project, stack.name) if each.ended_at]
    return MeterReading(history=max(ended, key=lambda each: each.ended_at or 0, default=None))


def _ask_guard(server: Server, target: Target) -> tuple[str | None, float | None]:
    """Return what is wrong with the guard, and the seconds until it would stop an idle machine."""
    machine = server.machine
    if not (machine.armed and machine.host_key):
        return "It is not armed yet.", None
    if not server.ssh_key:
        return None, None
    try:
        report = target.guard_report(machine)
    except LlamaliftError as error:
        log_swallowed(error)
        return "The host cannot be asked.", None
    if report is None:
        return "It is not running on the host.", None
    return report.problem, report.idle_left


def _seconds_until(moment: float | None) -> float | None:
    return moment - time.time() if moment else None
