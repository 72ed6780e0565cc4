"""One machine's life: rented, taken through its cells, and stopped whatever happens."""

import os
import re
import subprocess
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from llamalift.bench.matrix.budget import IDLE_MINUTES, guard_for, working_seconds
from llamalift.bench.matrix.planning import Batch, Planned
from llamalift.bench.matrix.workload import Workload
from llamalift.bench.results import cell_name
from llamalift.bench.run import trial
from llamalift.bench.run.cleanup import drop, settle
from llamalift.bench.run.journal import Journal
from llamalift.bench.run.stack import ThrowawayStack
from llamalift.bench.run.timekeeper import start_timekeeper
from llamalift.debug import suppress
from llamalift.errors import Cancelled, LlamaliftError
from llamalift.plan.plan import Plan
from llamalift.planner.warnings import cautions
from llamalift.project import records
from llamalift.project.bench_leases import Lease
from llamalift.project.project import DEFAULT_NAME
from llamalift.provision.deploy import reconnect_seconds
from llamalift.remote.agent import Agent
from llamalift.spec.sections.guard import GuardSpec
from llamalift.targets.access import agent_on
from llamalift.targets.rented import guard as deadline
from llamalift.values.intent import Intent
from llamalift.values.machine import Machine
from llamalift.values.progress import Progress, ProgressLine, duration

# The guard counts from the launch and the budget from the lease. More than this apart, they differ.
_LATE_LAUNCH = 30
# Ctrl-C also ends our child processes, and may do so before we are told to stop.
_SIGNAL_DELAY = 0.5
_LOG_LINES = 8
_ALL_THERE = re.compile(r"([^;]* is there;?)+")


@dataclass
class Worker:
    journal: Journal
    lease: Lease
    batch: Batch
    load: Workload
    board: ProgressLine
    axes: list[str]
    on_result: Callable[[], None]
    failures: dict[str, str] = field(default_factory=dict)
    """By the cell's key."""
    problem: str | None = None
    """Why something of it is left."""
    stopped: str | None = None
    """Why it was told to stop early."""
    _throwaway: ThrowawayStack | None = None
    _timekeeper: "subprocess.Popen[bytes] | None" = None
    _agent: Agent | None = None
    _measured: set[str] = field(default_factory=set)
    _said: set[str] = field(default_factory=set)
    _saying: threading.Lock = field(default_factory=threading.Lock)
    _told: threading.Event = field(default_factory=threading.Event)

    def run(self) -> None:
        try:
            self._work()
        except Exception as error:  # a bug of ours must not leave a machine running either
            if not self._told.wait(_SIGNAL_DELAY):
                cause = _cause(error)
                left = (cell.key for cell in self.batch.cells if cell.key not in self._measured)
                self.failures = dict.fromkeys(left, cause) | self.failures
                self._say(f"failed: {cause.splitlines()[0]}")
        finally:
            self._agent = None
            self._clear()

    def stop(self, why: str) -> None:
        """From another thread, again and again until `run` has returned."""
        self.stopped = self.stopped or why
        self._told.set()
        if throwaway := self._throwaway:
            throwaway.interrupt()
        if agent := self._agent:
            agent.cancel.set()

    def progress(self, step: str, progress: Progress) -> None:
        # The steps of a machine share its line, and the download's figures are worth the most.
        if progress.text != "checking":
            text = f"{step} {progress.text}"
            self.board.progress(self.batch.name, Progress(text, progress.done, progress.total))

    def finished(self, step: str, outcome: str) -> None:
        """Each cell runs every step, so only what is news is shown."""
        with self._saying:
            news = outcome not in self._said and not _ALL_THERE.fullmatch(outcome)
            self._said.add(outcome)
        if news and step not in ("boot", "server"):
            self._say(f"{step}: {outcome}")

    def _work(self) -> None:
        project, plan = self.journal.project, self._machine_plan()
        if self.lease.price:
            self._start_timekeeper()
        self._throwaway = throwaway = ThrowawayStack(
            self.journal, self.lease, Intent.from_variables(os.environ)
        )
        throwaway.create()
        # These were shown once, before the question.
        self._said |= {f"warning: {each}" for each in cautions(project, plan, shared_state=False)}
        self._go_on()
        keys = throwaway.up(plan, self._message)
        api_key, ssh_key = keys.api_key, keys.ssh_key
        machine = records.find(project, self.lease.stack, DEFAULT_NAME)
        if machine is None:
            raise LlamaliftError("The machine was stopped from outside.")
        if (late := machine.launched_at - self.lease.started) > _LATE_LAUNCH:
            deadline.extend(project, machine, ssh_key, -late)
        image = machine.image or throwaway.image_of(machine)
        known = {"image": image, "boot_seconds": round(time.time() - self.lease.started, 1)}
        with agent_on(project, machine, ssh_key, reconnect_seconds(plan)) as agent:
            self._agent = agent
            agent.persist(agent.install, self._report)
            port = agent.call("spare_port", avoid=plan.server.port)
            for number, cell in enumerate(self.batch.cells):
                agent.cancel.clear()
                self._go_on()
                # If this fails it is the host that is lost, and with it the cells that are left.
                agent.call("clear_for_next", files=_files(self.batch.cells[number:]))
                try:
                    self._try(agent, machine, cell, port, api_key, known)
                except Exception as error:  # whatever it is, the next cell may not meet it
                    self._told.wait(_SIGNAL_DELAY)
                    self._go_on()
                    self.failures[cell.key] = cause = _cause(error)
                    self._say(f"{cell_name(cell.place, self.axes)} failed: {cause.splitlines()[0]}")

    def _try(
        self,
        agent: Agent,
        machine: Machine,
        cell: Planned,
        port: int,
        api_key: str,
        known: dict[str, Any],
    ) -> None:
        name, started = cell_name(cell.place, self.axes), time.monotonic()
        setup = trial.set_up(agent, cell, port, api_key, self)
        seconds = round(time.monotonic() - started, 1)

        def report(progress: Progress) -> None:
            self.progress(f"{name},", progress)

        result = trial.measure(
            setup, cell, self.load, machine, report, setup_seconds=seconds, **known
        )
        self.journal.add(result)
        self._measured.add(cell.key)
        self._say(f"measured {name}: {result.tokens_per_second:,.1f} tokens a second")
        self.on_result()

    def _start_timekeeper(self) -> None:
        journal, lease = self.journal, self.lease
        stop_at = lease.started + working_seconds(lease.hours)
        times = stop_at, lease.started + lease.hours * 3600, IDLE_MINUTES * 60
        self._timekeeper = start_timekeeper(journal.project.root, journal.stack, lease.stack, times)

    def _machine_plan(self) -> Plan:
        """That of the largest cell, by which the disk is sized, and held to the agreed offer."""
        cell, offer = max(self.batch.cells, key=lambda c: c.plan.models[0].size), self.batch.offer
        if offer is None:
            return cell.plan.model_copy(update={"guard": GuardSpec()})
        machine = cell.plan.machine.model_copy(update={"gpu": offer.gpu, "max_price": offer.price})
        guard = guard_for(cell.spec, self.lease.hours)
        return cell.plan.model_copy(update={"machine": machine, "guard": guard})

    def _clear(self) -> None:
        self._report(Progress("stopping"))
        try:
            try:
                # Pulumi is out of reach of a second Ctrl-C, unlike our agent on this computer. But
                # it may hang, so what bills is stopped from its record, as is whatever it leaves.
                with suppress(LlamaliftError, OSError):
                    if self._throwaway and not self.batch.offer:
                        self._throwaway.destroy()
            finally:
                lease = settle(self.journal, self.lease, self._report, "its `bench` was done")
            # After a stop that failed, it stays to try again.
            if self._timekeeper:
                with self._timekeeper:
                    self._timekeeper.kill()
            drop(
                self.journal,
                lease,
                (self._throwaway or ThrowawayStack(self.journal, lease, Intent())).remove,
            )
        except Exception as error:  # a bug of ours must not pass for a machine that was stopped
            self.problem = f"The throwaway stack {self.lease.stack} is not gone. {_cause(error)}"
            self._say("could not be cleared away")
            return
        cost = f", for ${lease.spent:.2f}" if lease.spent else ""
        self._say(f"cleared away after {duration(time.time() - lease.started)}{cost}")

    def _go_on(self) -> None:
        if self.stopped:
            raise Cancelled

    def _message(self, text: str, ephemeral: bool) -> None:
        text = text.removeprefix("machine: ")
        if ephemeral:
            self._report(Progress(text))
        elif text not in self._said:
            self._say(text)

    def _report(self, progress: Progress) -> None:
        self.board.progress(self.batch.name, progress)

    def _say(self, text: str) -> None:
        self.board.finished(self.batch.name, text)


def _cause(error: Exception) -> str:
    if not (isinstance(error, LlamaliftError | OSError) and str(error)):
        return f"Unexpected {type(error).__name__}: {error}"
    log = getattr(error, "log", "").strip().splitlines()[-_LOG_LINES:]
    return "\n  | ".join([str(error), *log])


def _files(cells: tuple[Planned, ...]) -> list[str]:
    parts = (part for cell in cells for part in cell.plan.models[0].parts)
    return sorted({file["path"] for part in parts for file in part.host_files()})
