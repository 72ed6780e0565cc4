"""One machine's life: rented, taken through its cells, and stopped whatever happens."""

import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from llamalift.bench.matrix.budget import IDLE_MINUTES, guard_for, working_seconds
from llamalift.bench.matrix.place import cell_name
from llamalift.bench.matrix.planning import Batch, PlannedCell
from llamalift.bench.matrix.workload import Workload
from llamalift.bench.run.cleanup import settle_lease
from llamalift.bench.run.journal import Journal
from llamalift.bench.run.stack import ThrowawayStack
from llamalift.bench.run.timekeeper import StopTimes, start_timekeeper
from llamalift.bench.run.trial import TrialHost, run_trial
from llamalift.debug import log_swallowed, suppress
from llamalift.errors import Cancelled, LlamaliftError
from llamalift.onhost.load.host import clear_for_next_cell, find_spare_port
from llamalift.plan.plan import Plan
from llamalift.planner.warnings import list_warnings
from llamalift.project import records
from llamalift.project.bench_leases import Lease
from llamalift.project.project import DEFAULT_NAME
from llamalift.provision.context import CHECKING, Outcome
from llamalift.provision.deploy import reconnect_seconds
from llamalift.remote.agent import Agent
from llamalift.spec.sections.guard import GuardSpec
from llamalift.spec.stack import Spec
from llamalift.targets.kinds import target_for, traits_of
from llamalift.values.intent import Intent
from llamalift.values.progress import Progress, ProgressLine, duration

# The guard counts from the launch and the budget from the lease. More than this apart, they differ.
_LATE_LAUNCH = 30
# Ctrl-C also ends the child processes, and may do so before the worker is told to stop.
_SIGNAL_DELAY = 0.5
_LOG_LINES = 8


@dataclass(frozen=True, kw_only=True)
class RunContext:
    """What all the machines of one run share."""

    journal: Journal
    spec: Spec
    load: Workload
    axes: list[str]
    """Those that name a cell."""
    intent: Intent
    progress: ProgressLine
    on_result: Callable[[], None]
    """Called in a worker's thread, after each result has been added to the journal."""


@dataclass
class Worker:
    """Measures one batch on its own machine, in its own thread. It watches the steps too."""

    context: RunContext
    lease: Lease
    batch: Batch
    failures: dict[str, str] = field(default_factory=dict)
    """By the cell's key."""
    problem: str | None = None
    """Why something of it is left."""
    stopped: str | None = None
    """Why it was told to stop early."""
    _stack: ThrowawayStack | None = None
    _timekeeper: "subprocess.Popen[bytes] | None" = None
    _agent: Agent | None = None
    _measured: set[str] = field(default_factory=set)
    _said: set[str] = field(default_factory=set)
    _saying: threading.Lock = field(default_factory=threading.Lock)
    _told_to_stop: threading.Event = field(default_factory=threading.Event)

    def run(self) -> None:
        """Get the machine, measure its cells, and clear it away. Errors are kept, not raised."""
        try:
            self._measure_batch()
        except Exception as error:  # a bug in llamalift must not leave a machine running either
            log_swallowed(error)
            if not self._told_to_stop.wait(_SIGNAL_DELAY):
                cause = _describe_error(error)
                left = (cell.key for cell in self.batch.cells if cell.key not in self._measured)
                self.failures = dict.fromkeys(left, cause) | self.failures
                self._say(f"failed: {cause.splitlines()[0]}")
        finally:
            self._agent = None
            self._clear_away()

    def stop(self, why: str) -> None:
        """Have `run` end early. Call it from another thread, until `run` has returned."""
        if not self.stopped:
            self.stopped = why
        self._told_to_stop.set()
        if stack := self._stack:
            stack.interrupt()
        if agent := self._agent:
            agent.cancel.set()

    def progress(self, step: str, progress: Progress) -> None:
        """Show how far a step has come."""
        # The steps of a machine share its line, and the download's figures are worth the most.
        if progress.text != CHECKING.text:
            self._report(Progress(f"{step} {progress.text}", progress.done, progress.total))

    def finished(self, step: str, outcome: Outcome) -> None:
        """Show what a step did, if that is news, since each cell runs every step."""
        with self._saying:
            is_news = outcome.changed and outcome.text not in self._said
            self._said.add(outcome.text)
        if is_news and step not in ("boot", "server"):
            self._say(f"{step}: {outcome.text}")

    def _measure_batch(self) -> None:
        project = self.context.journal.project
        plan = self._plan_machine()
        if self.lease.price:
            self._start_timekeeper()
        self._stack = stack = self._open_stack()
        stack.create()
        # These were shown once, before the question.
        warnings = list_warnings(project, plan, shared_state=False)
        self._said |= {f"warning: {warning}" for warning in warnings}
        self._raise_if_stopped()
        keys = stack.up(plan, self._show_message)
        machine = records.find(project, self.lease.stack, DEFAULT_NAME)
        if machine is None:
            raise LlamaliftError("The machine was stopped from outside.")
        target = target_for(project, machine, self.context.intent, ssh_key=keys.ssh_key)
        if (late := machine.launched_at - self.lease.started) > _LATE_LAUNCH:
            target.extend(machine, -late)
        image = machine.image or stack.image_of(machine)
        boot_seconds = round(time.time() - self.lease.started, 1)
        with target.open(machine, reconnect_seconds(plan)) as agent:
            self._agent = agent
            agent.persist(agent.install, self._report)
            host = TrialHost(
                agent=agent,
                machine=machine,
                api_key=keys.api_key,
                port=agent.call(find_spare_port, avoid=plan.server.port),
                image=image,
                boot_seconds=boot_seconds,
            )
            for number, cell in enumerate(self.batch.cells):
                agent.cancel.clear()
                self._raise_if_stopped()
                # If this fails it is the host that is lost, and with it the cells that are left.
                agent.call(clear_for_next_cell, files=_list_model_files(self.batch.cells[number:]))
                self._measure_cell(host, cell)

    def _measure_cell(self, host: TrialHost, cell: PlannedCell) -> None:
        context = self.context
        name = cell_name(cell.place, context.axes)

        def report(progress: Progress) -> None:
            self.progress(f"{name},", progress)

        try:
            result = run_trial(host, cell, context.load, self, report)
            context.journal.add_result(result)
            self._measured.add(cell.key)
            self._say(f"measured {name}: {result.tokens_per_second:,.1f} tokens a second")
            context.on_result()
        except Exception as error:  # whatever it is, the next cell may not meet it
            self._told_to_stop.wait(_SIGNAL_DELAY)
            self._raise_if_stopped()
            self.failures[cell.key] = cause = _describe_error(error)
            self._say(f"{name} failed: {cause.splitlines()[0]}")

    def _open_stack(self) -> ThrowawayStack:
        return ThrowawayStack(self.context.journal, self.lease, self.context.intent)

    def _start_timekeeper(self) -> None:
        journal = self.context.journal
        lease = self.lease
        times = StopTimes(
            stop_at=lease.started + working_seconds(lease.hours),
            deadline=lease.started + lease.hours * 3600,
            idle_seconds=IDLE_MINUTES * 60,
        )
        self._timekeeper = start_timekeeper(journal.project.root, journal.stack, lease.stack, times)

    def _plan_machine(self) -> Plan:
        """Return the plan of the largest cell, which sizes the disk, held to the agreed offer."""
        cell = max(self.batch.cells, key=lambda each: each.plan.models[0].size)
        offer = self.batch.offer
        if offer is None:
            return cell.plan.model_copy(update={"guard": GuardSpec()})
        agreed = {"gpu": offer.gpu, "max_price": self.batch.price}
        machine = cell.plan.machine.model_copy(update=agreed)
        guard = guard_for(cell.spec, self.lease.hours)
        return cell.plan.model_copy(update={"machine": machine, "guard": guard})

    def _clear_away(self) -> None:
        self._report(Progress("stopping"))
        try:
            lease = self._stop_machine()
            # After a stop that failed, it stays to try again.
            if self._timekeeper:
                with self._timekeeper:
                    self._timekeeper.kill()
            (self._stack or self._open_stack()).remove()
            self.context.journal.mark_cleared(lease)
        except Exception as error:  # a bug in llamalift must not pass for a machine that ended
            cause = _describe_error(error)
            self.problem = f"The throwaway stack {self.lease.stack} is not gone. {cause}"
            self._say("could not be cleared away")
            return
        cost = f", for ${lease.spent:.2f}" if lease.spent else ""
        self._say(f"cleared away after {duration(time.time() - lease.started)}{cost}")

    def _stop_machine(self) -> Lease:
        """Stop the machine, or clean the user's own host. Return the lease with its cost."""
        context = self.context
        try:
            # Pulumi is out of reach of a second Ctrl-C, unlike an agent on this computer. But it
            # may hang, so what bills is stopped from its record, as is whatever it leaves.
            with suppress(LlamaliftError, OSError):
                if self._stack and not traits_of(context.spec).billed:
                    self._stack.destroy()
        finally:
            reason = "its `bench` was done"
            lease = settle_lease(context.journal, self.lease, context.intent, self._report, reason)
        return lease

    def _raise_if_stopped(self) -> None:
        if self.stopped:
            raise Cancelled

    def _show_message(self, text: str, *, ephemeral: bool) -> None:
        # The line is headed by the machine's own name already.
        text = text.removeprefix("machine: ")
        if ephemeral:
            self._report(Progress(text))
        elif text not in self._said:
            self._say(text)

    def _report(self, progress: Progress) -> None:
        self.context.progress.progress(self.batch.name, progress)

    def _say(self, text: str) -> None:
        self.context.progress.finished(self.batch.name, text)


def _describe_error(error: Exception) -> str:
    """Return an error's text, with the end of the host's log if it brings one."""
    if not (isinstance(error, LlamaliftError | OSError) and str(error)):
        return f"Unexpected {type(error).__name__}: {error}"
    log = getattr(error, "log", "").strip().splitlines()[-_LOG_LINES:]
    return "\n  | ".join([str(error), *log])


def _list_model_files(cells: Sequence[PlannedCell]) -> list[str]:
    parts = (part for cell in cells for part in cell.plan.models[0].parts)
    return sorted({file["path"] for part in parts for file in part.host_files()})
