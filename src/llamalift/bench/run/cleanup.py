"""Leaving nothing of a throwaway stack, whether its `bench` is alive or was killed."""

import time
from dataclasses import KW_ONLY, dataclass, field

from llamalift.bench.run.journal import Journal, JournalInUse
from llamalift.debug import log_swallowed
from llamalift.errors import LlamaliftError
from llamalift.infra.driver.process import end_orphan
from llamalift.project import records
from llamalift.project.bench_leases import Lease, list_benched_stacks
from llamalift.project.project import Project
from llamalift.targets.kinds import target_for
from llamalift.values.intent import Intent
from llamalift.values.machine import History, Machine
from llamalift.values.progress import Report, ignore

KILLED = "its `bench` was killed"
_OVERDUE = "its `bench` did not stop it by its deadline"
_CENT = 0.01


@dataclass
class Sweep:
    """Clears up after every `bench` that is no longer running, and collects what it found."""

    report: Report
    _: KW_ONLY
    dry_run: bool
    intent: Intent
    reason: str = KILLED
    """Why it stops a machine, for the history."""
    machines: list[tuple[Project, Machine]] = field(default_factory=list)
    """Those that were still there."""
    problems: list[str] = field(default_factory=list)
    overruns: list[str] = field(default_factory=list)
    """A sentence for each machine that cost more than the budget had set aside for it."""

    def project(self, project: Project) -> None:
        """Clear up in one project. What fails is added to `problems`."""
        for stack in list_benched_stacks(project):
            journal = Journal(project, stack)
            try:
                if journal.read().uncleared:
                    with journal.held():
                        for lease in journal.read().uncleared:
                            self._clear_lease(journal, lease)
            except JournalInUse as error:
                log_swallowed(error)
            except (LlamaliftError, OSError) as error:
                self.problems.append(str(error))

    def _clear_lease(self, journal: Journal, lease: Lease) -> None:
        if self.dry_run:
            self.machines += self._find_live(journal.project, lease)
            return
        # Late, since it loads Pulumi's SDK, and most sweeps find nothing.
        from llamalift.bench.run.stack import ThrowawayStack

        end_orphan(journal.pid_file(lease))
        live = self._find_live(journal.project, lease)
        try:
            lease = settle_lease(journal, lease, self.intent, self.report, self.reason)
            if overrun := _describe_overrun(journal, lease):
                self.overruns.append(overrun)
            self.machines += live
            ThrowawayStack(journal, lease, self.intent).remove()
            journal.mark_cleared(lease)
        except (LlamaliftError, OSError) as error:
            self.problems.append(f"The throwaway stack {lease.stack} is not gone. {error}")

    def _find_live(self, project: Project, lease: Lease) -> list[tuple[Project, Machine]]:
        return [
            (project, machine)
            for machine in records.load(project, lease.stack)
            if machine.is_launched
            and not target_for(project, machine, self.intent).has_ended(machine)
        ]


def stop_overdue(journal: Journal, lease: Lease, intent: Intent) -> bool:
    """Stop a machine that its `bench` has not stopped in time. Return whether it has ended.

    The next `bench` or `reap` clears the rest away, and tells what it cost.
    """
    project = journal.project
    try:
        try:
            with journal.held():
                end_orphan(journal.pid_file(lease))
                settle_lease(journal, lease, intent, ignore, KILLED)
        except JournalInUse:
            # Its `bench` lives, though it may be suspended, and alone may write the journal.
            for machine in records.load(project, lease.stack):
                target = target_for(project, machine, intent)
                target.release(machine, ignore, _OVERDUE, regardless=True)
    except (LlamaliftError, OSError) as error:
        log_swallowed(error)
        return False
    return not records.load(project, lease.stack)


def settle_lease(
    journal: Journal, lease: Lease, intent: Intent, report: Report, reason: str
) -> Lease:
    """Stop what the records still name, which needs no Pulumi. Return the lease with its cost."""
    project = journal.project
    for machine in records.load(project, lease.stack):
        target = target_for(project, machine, intent)
        released = target.release(machine, report, reason, regardless=True)
        if records.load(project, lease.stack):
            raise LlamaliftError(released.remarks or f"{machine} could not be stopped.")
    if lease.spent is None:
        histories = records.histories(project, lease.stack)
        spent = sum(_spent_on(lease, history) for history in histories)
        lease = lease.model_copy(update={"spent": spent})
        journal.save_lease(lease)
    return lease


def _describe_overrun(journal: Journal, lease: Lease) -> str | None:
    """Say by how much a machine that has ended went past its share of the budget, if it did."""
    if lease.spent is None or lease.spent - lease.share < _CENT:
        return None
    return (
        f"A killed `bench` of the stack {journal.stack} went over its budget: a machine cost about "
        f"${lease.spent:.2f}, where ${lease.share:.2f} was set aside for it."
    )


def _spent_on(lease: Lease, history: History) -> float:
    """Return the USD of a lease. For a host of a market, the lease's price was only a limit."""
    hours = _billed_seconds(lease, history) / 3600
    offer = history.machine.offer
    if offer and offer.host_id:
        return hours * offer.price + max(offer.download_cost, lease.download_cost)
    return hours * lease.price


def _billed_seconds(lease: Lease, history: History) -> float:
    """Count from the lease's start, since machines that failed to boot may have come first."""
    machine = history.machine
    if machine.id is None:
        return machine.launched_at - lease.started
    seconds = (history.ended_at or time.time()) - lease.started
    # It was found to have ended, and its own guard would not have let it run for longer.
    if not history.exact and machine.limits and machine.limits.enforce == "host":
        return min(seconds, lease.hours * 3600 + max(0, history.extended))
    return seconds
