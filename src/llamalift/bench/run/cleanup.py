"""Leaving nothing of a throwaway stack, whether its `bench` is alive or was killed."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from llamalift.bench.run.journal import InUse, Journal
from llamalift.errors import LlamaliftError
from llamalift.infra.driver.process import end_orphan
from llamalift.project import records
from llamalift.project.bench_leases import Lease, describe_left_billing, list_benched_stacks
from llamalift.project.project import Project
from llamalift.targets.rented.release import has_ended, release
from llamalift.values.intent import Intent
from llamalift.values.machine import History, Machine
from llamalift.values.progress import Report, ignore

KILLED = "its `bench` was killed"
_OVERDUE = "its `bench` did not stop it by its deadline"
_CENT = 0.01


@dataclass
class Sweep:
    """Clears up after every `bench` that is no longer running."""

    report: Report
    dry_run: bool = False
    machines: list[tuple[Project, Machine]] = field(default_factory=list)
    """Those that were still there."""
    problems: list[str] = field(default_factory=list)
    overruns: list[str] = field(default_factory=list)
    """A sentence for each machine that cost more than the budget had set aside for it."""

    def project(self, project: Project) -> None:
        for stack in list_benched_stacks(project):
            journal = Journal(project, stack)
            try:
                if journal.read().uncleared:
                    with journal.held():
                        self._journal(journal)
            except InUse:
                continue
            except (LlamaliftError, OSError) as error:
                self.problems.append(str(error))

    def _journal(self, journal: Journal) -> None:
        from llamalift.bench.run.stack import ThrowawayStack

        project = journal.project
        for lease in journal.read().uncleared:
            if not self.dry_run:
                end_orphan(journal.pid_file(lease))
            launched = [m for m in records.load(project, lease.stack) if m.id or m.unanswered]
            live = [(project, machine) for machine in launched if not has_ended(machine)]
            try:
                if not self.dry_run:
                    lease = settle(journal, lease, self.report, KILLED)
                    self.overruns += filter(None, [describe_overrun(journal, lease)])
                self.machines += live
                if not self.dry_run:
                    drop(journal, lease, ThrowawayStack(journal, lease, Intent()).remove)
            except (LlamaliftError, OSError) as error:
                self.problems.append(f"The throwaway stack {lease.stack} is not gone. {error}")


def stop_overdue(journal: Journal, lease: Lease) -> bool:
    """Stop a machine that its `bench` has not stopped in time. Return whether it has ended.

    The next `bench` or `reap` clears the rest away, and tells what it cost.
    """
    try:
        try:
            with journal.held():
                end_orphan(journal.pid_file(lease))
                settle(journal, lease, ignore, KILLED)
        except InUse:
            for machine in records.load(journal.project, lease.stack):
                release(journal.project, machine, ignore, _OVERDUE, regardless=True)
    except (LlamaliftError, OSError):
        return False
    return not records.load(journal.project, lease.stack)


def describe_overrun(journal: Journal, lease: Lease) -> str | None:
    """Say by how much a machine that has ended went past its share of the budget, if it did."""
    share = lease.price * lease.hours
    if lease.spent is None or lease.spent - share < _CENT:
        return None
    return (
        f"A killed `bench` of the stack {journal.stack} went over its budget: a machine cost about "
        f"${lease.spent:.2f}, where ${share:.2f} was set aside for it."
    )


left_billing = describe_left_billing  # TRANSITION


def settle(journal: Journal, lease: Lease, report: Report, reason: str) -> Lease:
    """Stop what the records still name, which needs no Pulumi, and write down what it cost."""
    project = journal.project
    for machine in records.load(project, lease.stack):
        warning = release(project, machine, report, reason, regardless=True)
        if records.load(project, lease.stack):
            raise LlamaliftError(warning or f"{machine} could not be stopped.")
    if lease.spent is None:
        seconds = sum(_billed_seconds(lease, t) for t in records.tenures(project, lease.stack))
        lease = lease.model_copy(update={"spent": lease.price * seconds / 3600})
        journal.note(lease)
    return lease


def drop(journal: Journal, lease: Lease, remove: Callable[[], None]) -> None:
    remove()
    journal.note(lease.model_copy(update={"cleared": True}))


def _billed_seconds(lease: Lease, history: History) -> float:
    """From the lease's start, since machines that failed to boot may have come before this one."""
    machine = history.machine
    if machine.id is None:
        return machine.launched_at - lease.started
    seconds = (history.ended_at or time.time()) - lease.started
    # It was found to have ended, and its own guard would not have let it run for longer.
    if not history.exact and machine.limits and machine.limits.enforce == "host":
        return min(seconds, lease.hours * 3600 + max(0, history.extended))
    return seconds
