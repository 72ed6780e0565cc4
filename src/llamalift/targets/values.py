"""The values that go into a target, and come out of it."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from llamalift.plan.plan import Plan
from llamalift.project.agreement import approved_launch, require_agreed
from llamalift.project.project import Project
from llamalift.provision.convert.request import EarlyRequest
from llamalift.values.intent import Intent
from llamalift.values.machine import Machine
from llamalift.values.progress import Report

Warn = Callable[[str], None]


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What is true of a kind of machine. Callers ask these, and never which kind it is."""

    metered: bool = False
    """It costs money or a cluster's hours, and may end without llamalift."""
    billed: bool = False
    """A cloud bills it by the hour, so it has an offer, a history, and perhaps a guard."""
    stop_erases_disk: bool = False
    queued: bool = False
    """A scheduler decides when it starts, on which node, and when it ends."""
    needs_tunnel: bool = True
    shares_files: bool = False
    """It is this computer."""
    uses_project_key: bool = False
    """llamalift's own SSH key opens it. Otherwise the user's keys and ~/.ssh/config do."""
    noun: str = "machine"
    authority: str = "The host"
    """Who is asked for its status, as the subject of a sentence."""
    replacing: str = "removes llamalift's files from it"
    """What is lost, after "Replacing the machine"."""


@dataclass(frozen=True, kw_only=True)
class AcquireRequest:
    """All that it takes to get one server of a stack its machine."""

    project: Project
    stack: str
    name: str
    """The server's."""
    plan: Plan
    intent: Intent
    private_key: str = field(repr=False)
    report: Report
    cancel: threading.Event
    lock_file: Path | None = None
    warn: Warn = lambda message: None
    may_refuse_slow: bool = False
    """A new machine may be given back for its link. Otherwise a slow one is better than none."""

    def new_machine(self, cloud: str) -> Machine:
        """Return the record of a machine of which only the stack and the cloud are known."""
        label = self.project.label(self.stack, self.name)
        launch = approved_launch(self.project, self.stack, self.name, self.intent.agreement)
        by_front = bool(launch and launch.by_front)
        return Machine(
            stack=self.stack, name=self.name, label=label, cloud=cloud, by_front=by_front
        )

    def for_models(self) -> EarlyRequest:
        """Return what it takes to make or fetch the models before the machine is there."""
        return EarlyRequest(
            plan=self.plan,
            lock_file=self.lock_file,
            locked=self.intent.locked,
            report=self.report,
            cancel=self.cancel,
        )

    def require_agreed(self) -> float:
        """Refuse a launch that the user has not agreed to. Return the most that it may cost."""
        return require_agreed(self.project, self.stack, self.name, self.plan, self.intent.agreement)


@dataclass
class Released:
    """What came of ending a machine."""

    machine: Machine
    """With its id, if an unanswered launch was found meanwhile."""
    outcome: Literal["stopped", "not found", "unreachable"] = "stopped"
    """Only a host of the user's own can have nothing of the stack's, or be out of reach."""
    warnings: list[str] = field(default_factory=list)
    kept: str | None = None
    """What became of its kept folders."""
    cached_bytes: int = 0
    """The size of its models and engines that stay in this computer's cache."""

    @property
    def remarks(self) -> str | None:
        """All that the user should hear besides the outcome, a line for each."""
        return "\n".join(text for text in (self.kept, *self.warnings) if text) or None

    def warn(self, warning: str | None) -> None:
        """Keep a warning for the user, once."""
        if warning and warning not in self.warnings:
            self.warnings.append(warning)


@dataclass(frozen=True)
class GuardReport:
    """What the guard on a host says of itself."""

    left: float | None = None
    """Seconds until it would stop the machine, if nothing changes."""
    why: str = ""
    """The limit that is reached then."""
    deadline_left: float | None = None
    """Seconds until `max_hours` are up."""
    warning: str | None = None
    """That the stop is near."""
    problem: str | None = None
    """What keeps it from its work."""

    @property
    def idle_left(self) -> float | None:
        """Seconds until it would stop the machine, if the idle limit comes first."""
        return self.left if "idle" in self.why else None
