"""What every kind of machine can do, behind one class."""

# ruff: noqa: B027 (some methods do nothing by default)

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from llamalift.clouds.protocol import Status
from llamalift.debug import suppress
from llamalift.errors import BadInput, LlamaliftError
from llamalift.plan.plan import Plan
from llamalift.project import records
from llamalift.project.project import Project
from llamalift.remote.agent import Agent
from llamalift.remote.ssh_config import Hop
from llamalift.spec.sections.machine import MachineSpec
from llamalift.spec.stack import Spec
from llamalift.storage import mirror
from llamalift.storage.bucket import Item
from llamalift.targets.errors import NotKept
from llamalift.targets.values import AcquireRequest, GuardReport, Released, Traits, Warn
from llamalift.values.intent import Intent
from llamalift.values.machine import Machine, Offer
from llamalift.values.progress import Report

if TYPE_CHECKING:
    from llamalift.models.sources.cluster import ClusterFiles

__all__ = ["TAKEN_DOWN", "AcquireRequest", "GuardReport", "Released", "Target", "Traits"]

TAKEN_DOWN = "it was taken down"
KeySource = str | Callable[[Machine], str | None] | None
"""A machine's private SSH key, or a way to look it up if this computer has no copy."""
FindKept = Callable[[], Machine | None]
"""Returns the stack's recorded machine if it still serves, and otherwise releases it."""


class Target(ABC):
    """One kind of machine, as one project uses it for one command. Get one from `target_for`.

    Making one does no I/O. A method's default suits a machine that costs nothing and has no guard.
    """

    traits: ClassVar[Traits]

    def __init__(self, project: Project, intent: Intent, ssh_key: KeySource = None) -> None:
        self.project = project
        self.intent = intent
        self.ssh_key = ssh_key

    # Before there is a machine. None of these changes anything.

    def stock(
        self, wanted: MachineSpec, warn: Warn | None = None, *, check_keys: bool = False
    ) -> list[Offer]:
        """Return all that can be rented now, whether or not it fits.

        With `check_keys`, a cloud whose key is missing or wrong is an error.
        """
        return []

    def open_model_files(self, spec: Spec) -> AbstractContextManager["ClusterFiles | None"]:
        """Open the machine's own file system, if a stack may name models that lie on it."""
        return nullcontext()

    def rank_offers(self, plan: Plan, warn: Warn | None = None) -> list[Offer]:
        """Check that the plan can work, and return every offer that fits, the best first.

        It needs no cloud's key where a cloud shows its offers without.
        """
        require_models_reachable(plan)
        return []

    def check_offers(self, plan: Plan) -> list[Offer]:
        """Do as `rank_offers` does, and check that the engine is published for the best offer."""
        return self.rank_offers(plan)

    def options(
        self, plan: Plan, warn: Warn | None = None, *, agreed: float = math.inf
    ) -> list[Offer]:
        """Make every check that is due before a launch, and return the offers to try, in order.

        `agreed` is the dearest price that the user has agreed to. Only a cloud has offers.
        """
        return []

    @abstractmethod
    def warnings(self, plan: Plan) -> list[str]:
        """Return what the user should hear about this kind of machine, although the plan works."""

    # Getting one.

    def why_unsuited(self, machine: Machine, plan: Plan) -> str | None:
        """Return why the plan needs another machine, if it does. It asks nobody."""
        if machine.cloud != plan.machine.cloud:
            return f"it is on {machine.cloud}, not {plan.machine.where}"
        if str(machine.address) != str(plan.machine.login):
            return f"the stack now names {plan.machine.login}"
        return None

    def identify(
        self, machine: Machine, report: Report, cancel: threading.Event | None = None
    ) -> Machine | None:
        """Return the machine with its id, looking for it if its launch got no answer.

        None means that the launch has proved to have left nothing.
        """
        return machine

    @abstractmethod
    def acquire(self, request: AcquireRequest, find_kept: FindKept) -> Machine:
        """Return the stack's machine, ready for commands. Call it through `targets.acquire`.

        It is safe to repeat, since each launch is recorded before it is sent.
        """

    @abstractmethod
    def make_ready(self, request: AcquireRequest, machine: Machine) -> Machine:
        """Wait until a launched machine takes commands, and bring it in line with the plan."""

    def mark_wanted(self, machine: Machine) -> None:
        """Undo the note of a `down` that did not get as far as stopping the machine."""

    def with_settings(self, machine: Machine, plan: Plan) -> Machine:
        """Return the machine with what `down` and `reap` need to know without the stack file."""
        timeouts = plan.timeouts
        settings = {
            "connect_timeout": timeouts.connect,
            "stop_timeout": timeouts.stop,
            "boot_timeout": timeouts.boot + timeouts.ssh,
            "lag": timeouts.lag,
            "protect": plan.machine.protect,
            "keep": plan.keep.folders if plan.keep else (),
            "bucket": plan.keep.bucket if plan.keep else None,
            "private": plan.machine.address == "private",
            **self._own_settings(machine, plan),
        }
        return machine.model_copy(update=settings)

    def _own_settings(self, machine: Machine, plan: Plan) -> dict[str, object]:
        return {"address": plan.machine.login}

    def is_settled(self, machine: Machine, plan: Plan) -> bool:
        """Return whether `make_ready` has nothing to do."""
        return machine.ready and self.with_settings(machine, plan) == machine

    # How it is.

    @abstractmethod
    def status(self, machine: Machine) -> Status:
        """Ask for the machine's state. It is `gone` only on its own account's definite answer."""

    def has_ended(self, machine: Machine) -> bool:
        """Return whether the machine is gone or a remnant. False also when nobody can be asked."""
        with suppress(LlamaliftError):
            return self.status(machine).state in ("gone", "remnant")
        return False

    def is_gone(self, machine: Machine) -> bool:
        """Return whether the machine has ended, and is known to have left no disk that bills."""
        with suppress(LlamaliftError):
            return self.status(machine).state == "gone"
        return False

    def has_lost_disk(self, machine: Machine) -> bool:
        """Return whether a restart is known to have emptied the disk. It never fails."""
        return False

    def may_still_run(self, machine: Machine) -> bool:
        """Return whether to warn of a machine whose project's folder is gone."""
        return not self.is_gone(machine)

    def explain_end(self, machine: Machine, status: Status) -> str:
        """Return why a machine that is no longer alive has ended, and keep that for later."""
        return status.detail

    def note_power(self, machine: Machine, status: Status) -> None:
        """Keep for its cost that a machine was switched off, or on again. It never fails."""

    def ends_at(self, machine: Machine) -> float | None:
        """Return when the machine will be stopped however busy it is, if ever."""
        return None

    # Reaching it.

    @abstractmethod
    def open(self, machine: Machine, reconnect_seconds: float = 0) -> AbstractContextManager[Agent]:
        """Open the machine's agent, which connects at its first use."""

    def connect_ahead(
        self, machine: Machine, modules: Sequence[str] = (), *, for_bulk: bool = False
    ) -> AbstractContextManager[None]:
        """Start to connect in the background, so that each `open` in the block shares that.

        The agent imports `modules` meanwhile. `for_bulk` says that the user's files will be copied.
        """
        return nullcontext()

    def open_logs(self, machine: Machine) -> AbstractContextManager[Agent]:
        """Open an agent that can read the machine's logs."""
        return self.open(machine)

    @abstractmethod
    def hops(self, machine: Machine) -> tuple[Hop, ...]:
        """Return the hosts through which SSH goes, the machine last."""

    @abstractmethod
    def forward(self, machine: Machine, local: int | Path, remote: int) -> list[str]:
        """Return a command that leads a local port or socket to the server while it runs."""

    @abstractmethod
    def shell(self, machine: Machine, command: Sequence[str], *, is_terminal: bool) -> list[str]:
        """Return a command that runs `command` on the machine, or with none, opens a shell."""

    @abstractmethod
    def write_ssh_entry(self, machine: Machine) -> Path:
        """Write the file that the user's ~/.ssh/config can include, and return its path."""

    def refresh_ssh_entry(self, machine: Machine) -> None:
        """Point that file to this machine, if the user has had it written before."""

    # Its guard.

    def require_time_left(self, machine: Machine, plan: Plan) -> None:
        """Refuse a new or shorter limit that would erase the disk in the course of an `up`."""

    def extend(self, machine: Machine, seconds: float) -> str | None:
        """Put the machine's stop off by that long. Return a warning, if there is one."""
        raise BadInput(f"The stack {machine.stack} has no guard, so there is nothing to extend.")

    def guard_report(self, machine: Machine) -> GuardReport | None:
        """Ask the guard on the host what it will do. None means that it is not armed."""
        return None

    def guard_warnings(self, machine: Machine) -> list[str]:
        """Return what the guard has to tell someone who uses the machine now. It never fails."""
        with suppress(LlamaliftError):
            if machine.limits and (report := self.guard_report(machine)):
                return [text for text in (report.warning, report.problem) if text]
        return []

    def revive_guard(self, machine: Machine, agent: Agent) -> str | None:
        """Arm the guard anew if it has stopped, failed or hangs. Return what to tell the user."""
        return None

    # Ending it. None of this needs Pulumi, the stack file or a write to this computer's disk.

    def copy_kept(self, machine: Machine, report: Report) -> str | None:
        """Make the last copy of the kept folders, or raise `NotKept`. Return what was kept."""
        return None

    def release(
        self,
        machine: Machine,
        report: Report,
        reason: str = TAKEN_DOWN,
        *,
        regardless: bool = False,
    ) -> Released:
        """Copy the machine's kept folders, end it, and drop its record.

        If the copy fails, the machine is ended only with `regardless`.
        """
        try:
            kept = self.copy_kept(machine, report)
        except NotKept as error:
            if not regardless:
                raise
            kept = error.cause
            reason = f"{reason} ({error.cause})"
        recorded = records.find(self.project, machine.stack, machine.name)
        # Pulumi's state may name an older machine than the record does.
        is_latest = recorded is None or records.is_same(recorded, machine)
        released = self.end(machine, report, reason, is_latest=is_latest)
        released.kept = kept
        if released.outcome == "unreachable":
            abandoned = machine.model_copy(update={"abandoned": True})
            released.warn(records.try_to_save(self.project, abandoned))
        elif is_latest:
            released.warn(records.try_to(lambda: records.forget(self.project, machine)))
        return released

    @abstractmethod
    def end(
        self, machine: Machine, report: Report, reason: str = TAKEN_DOWN, *, is_latest: bool = True
    ) -> Released:
        """End the machine and see that it has ended. It copies nothing, and leaves the record.

        Unless `is_latest`, the stack has a newer machine, which is spared with all that it uses.
        """

    def after_failure(self, machine: Machine, plan: Plan, report: Report) -> str | None:
        """Treat the machine of a failed `up` as the stack says. Return what to tell the user."""
        if not self.traits.metered:
            return None
        if plan.guard.on_failure != "destroy":
            return self.notice_in_failure(machine)
        reason = "`up` failed, and guard.on_failure is destroy"
        try:
            remarks = self.release(machine, report, reason, regardless=True).remarks
        except LlamaliftError as error:
            return f"{error}\n{self.billing_notice(machine)}"
        noun = self.traits.noun
        stopped = f"The {noun} {machine.id} was stopped, since guard.on_failure is destroy."
        return f"{remarks}\n{stopped}" if remarks else stopped

    # Words.

    def billing_notice(self, machine: Machine) -> str:
        """Say that the machine has not been stopped, and how to resume or stop it."""
        return (
            f"{self._describe_running(machine)}\nResume with `llamalift up -s {machine.stack}`, or "
            f"stop it with `llamalift down -s {machine.stack}`."
        )

    def notice_in_failure(self, machine: Machine) -> str:
        """Return the billing notice, or nothing where `up` lists several replicas' at its end."""
        choice = self.intent.replicas
        return "" if choice and len(choice.numbers) > 1 else self.billing_notice(machine)

    def _describe_running(self, machine: Machine) -> str:
        return f"The server on {machine} was not stopped."

    @abstractmethod
    def describe_release(self, machine: Machine) -> str:
        """Say what `release` would do, as a phrase of a question: "cancel job 7"."""

    @abstractmethod
    def describe_released(self, released: Released) -> str:
        """Say what `release` has done, and no more than is known."""


def require_models_reachable(plan: Plan) -> None:
    """Check that the stack's bucket exists, and that each model's files can be fetched."""
    # An `up` with nothing to do does not need it.
    from llamalift.models.convert.access import check_recipe_access
    from llamalift.models.resolve import check_access
    from llamalift.storage.results import has_result

    if plan.cache.bucket:
        Item(plan.cache.bucket).require_bucket()
    for part in plan.parts:
        # What the bucket or the cache has outlives its source.
        is_mirrored = all(mirror.find_copy(plan, part, file) for file in part.locked.files)
        if not (is_mirrored or has_result(plan, part)):
            check_access(part)
            if part.locked.recipe:
                check_recipe_access(plan, part.locked.recipe)
