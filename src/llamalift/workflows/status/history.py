"""The story of `history`: each machine that was rented, and what it cost."""

import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Literal

from llamalift.clouds.protocol import Status
from llamalift.errors import BadInput, LlamaliftError, suggest
from llamalift.project import ledger, records
from llamalift.project.project import Project
from llamalift.targets.kinds import target_for
from llamalift.values.console import Console
from llamalift.values.intent import Intent
from llamalift.values.machine import History

RentalState = Literal["running", "off", "ended", "unconfirmed"]
"""One is `unconfirmed` if its launch got no answer, or its cloud could not be asked."""

_MACHINES_AT_ONCE = 4
_BENCH_STACK = re.compile(r"(bench-.+)-[0-9a-f]{6}")


@dataclass(frozen=True)
class Consumption:
    """Hours that were used, and their cost as the hourly prices give it."""

    hours: float
    usd: float


@dataclass(frozen=True)
class Rental:
    """One rented machine or Slurm job, past or present."""

    project: Project
    history: History
    state: RentalState
    months: dict[str, Consumption]
    """By month in UTC, as in 2026-01."""

    @property
    def usage(self) -> Consumption:
        """All its months together."""
        return add_up(list(self.months.values()))

    @property
    def group(self) -> str:
        """The stack that it counts towards. The throwaway stacks of one `bench` count as one."""
        stack = self.history.machine.stack
        throwaway = _BENCH_STACK.fullmatch(stack)
        return throwaway[1] if throwaway else stack


def list_rentals(
    projects: list[Project], stack: str | None, intent: Intent, console: Console
) -> list[Rental]:
    """Return the machines of those projects, or of one stack of theirs, the oldest first.

    The cloud is asked about each that is not known to have ended.
    """
    rentals: list[Rental] = []
    with console.working():
        for project in {each.known_id(): each for each in projects}.values():
            rentals += _list_project(project, intent, console)
    if stack:
        names = {name for each in rentals for name in (each.group, each.history.machine.stack)}
        names.update(name for project in projects for name in project.stacks())
        if stack not in names:
            raise BadInput(f"There is no stack {stack}.", remedy=suggest(stack, sorted(names)))
        wanted = {stack, f"bench-{stack[:20]}"}
        rentals = [each for each in rentals if wanted & {each.group, each.history.machine.stack}]
    return sorted(rentals, key=lambda each: each.history.machine.launched_at)


def add_up(usages: list[Consumption]) -> Consumption:
    """Return the sum of the hours and of the costs."""
    return Consumption(sum(each.hours for each in usages), sum(each.usd for each in usages))


def by_month(rentals: list[Rental]) -> dict[str, list[Consumption]]:
    """Return what each machine used of each month, the oldest month first."""
    months = sorted({month for each in rentals for month in each.months})
    return {
        month: [each.months[month] for each in rentals if month in each.months] for month in months
    }


def by_stack(rentals: list[Rental]) -> dict[tuple[Project, str], list[Consumption]]:
    """Return what each machine of each project's stacks used."""
    stacks: dict[tuple[Project, str], list[Consumption]] = {}
    for each in rentals:
        stacks.setdefault((each.project, each.group), []).append(each.usage)
    return stacks


def _list_project(project: Project, intent: Intent, console: Console) -> list[Rental]:
    try:
        histories = records.all_histories(project, strict=True)
    except LlamaliftError as error:
        console.note(f"warning: only what this computer knows is listed. {error}")
        histories = records.all_histories(project)
    for record in records.damaged(project):
        console.note(f"warning: {record}")

    def check(history: History) -> RentalState:
        if history.ended_at:
            return "ended"
        return _ask_cloud(project, history, histories, intent, console.note)

    with ThreadPoolExecutor(_MACHINES_AT_ONCE) as pool:
        states = list(pool.map(check, histories))
    # Asking may have brought ends and pauses to light.
    latest = {ledger.key_of(each.machine): each for each in records.all_histories(project)}
    rentals = []
    for history, state in zip(histories, states, strict=True):
        history = latest.get(ledger.key_of(history.machine), history)
        rentals.append(Rental(project, history, state, dict(_split_by_month(history))))
    return rentals


def _ask_cloud(
    project: Project,
    history: History,
    others: list[History],
    intent: Intent,
    warn: Callable[[str], None],
) -> RentalState:
    """Return how a machine with no known end is, and write down what is new."""
    machine = history.machine
    if not machine.id:
        return "unconfirmed"
    target = target_for(project, machine, intent)
    try:
        status = target.status(machine)
    except LlamaliftError as error:
        warn(f"warning: {machine.id} counts as running, since that cannot be checked. {error}")
        return "unconfirmed"
    recorded = records.find(project, machine.stack, machine.name)
    is_recorded = recorded is not None and records.is_same(recorded, machine)
    if status.alive:
        if is_recorded:
            target.note_power(machine, status)
        return "off" if status.state == "paused" else "running"
    if is_recorded and target.traits.billed:
        target.explain_end(machine, status)
    else:
        ledger.add(project, _found_ended(history, status, others))
    return "ended"


def _found_ended(history: History, status: Status, others: list[History]) -> History:
    """Give a machine the latest end that it can have had: its limit, or its successor's launch."""
    machine = history.machine
    ends = [time.time()]
    if machine.job and machine.job.ends_at:
        ends.append(machine.job.ends_at)
    for other in (each.machine for each in others):
        if other.label == machine.label and other.launched_at > machine.launched_at:
            ends.append(other.launched_at)
    reason = f"{machine.cloud} says it is {status.detail}"
    return history.model_copy(update={"ended_at": min(ends), "exact": False, "reason": reason})


def _split_by_month(history: History) -> Iterator[tuple[str, Consumption]]:
    """Yield each month from the machine's launch to its end, with what it used of it."""
    end = history.ran_until or time.time()
    launch = datetime.fromtimestamp(history.machine.launched_at or end, timezone.utc)
    month = datetime(launch.year, launch.month, 1, tzinfo=timezone.utc)
    while True:
        following = (month + timedelta(days=31)).replace(day=1)
        span = month.timestamp(), following.timestamp()
        yield f"{month:%Y-%m}", Consumption(history.hours(*span), history.spend(*span))
        if following.timestamp() >= end:
            return
        month = following
