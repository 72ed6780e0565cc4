"""The `up`s that run on this computer, which `down` has to end."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.files import is_locked, locked
from llamalift.infra.driver.locks import Holder, read_holders
from llamalift.project.project import Project
from llamalift.targets.polling import poll
from llamalift.values.progress import Progress, Report

_SECONDS_TO_END = 120


def up_file(project: Project, stack: str) -> Path:
    """Return the file that a stack's `llamalift up` locks, and that holds its process id."""
    return project.ensure_state() / "ups" / stack


@contextmanager
def running_up(project: Project, stack: str) -> Iterator[None]:
    """Be the stack's only `llamalift up`, and one that `down` can interrupt."""
    with locked(path := up_file(project, stack)):
        path.write_text(str(os.getpid()))
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, before)
            path.write_text("")


def stacks_going_up(project: Project) -> list[str]:
    """Return the stacks for which a `llamalift up` runs. It may have launched nothing yet."""
    with suppress(OSError):
        if project.known_id():
            return [path.name for path in project.ensure_state().glob("ups/*") if is_locked(path)]
    return []


def is_changing(project: Project, stack: str) -> bool:
    """Return whether an `up`, or a plain Pulumi, is at work on the stack on this computer."""
    return stack in stacks_going_up(project) or bool(_pulumi_pids(project, stack))


def wait_for_pulumi(project: Project, stack: str, report: Report) -> bool:
    """Wait while a Pulumi on this computer changes the stack. Return whether one did."""
    waited = False
    for _ in poll(float("inf"), 1):
        if not _live_local_holders(project, stack):
            break
        waited = True
        report(Progress("waiting for another Pulumi that is changing this stack"))
    return waited


def interrupt(project: Project, stack: str, report: Report) -> bool:
    """End the stack's `up` or plain Pulumi on this computer. Return whether it ended in time."""
    told: set[int] = set()
    for _ in poll(_SECONDS_TO_END, 0.2):
        if not is_changing(project, stack):
            return True
        report(Progress("waiting for the `up` of this stack to end"))
        # Each is told once, since Pulumi takes a second SIGINT as the order to save nothing.
        up = _up_pid(project, stack)
        pulumis = set(_pulumi_pids(project, stack))
        if not up:
            for pid in pulumis - told:
                _send(pid, signal.SIGINT)
        elif up not in told:
            _send(up, signal.SIGTERM)  # which it passes on to its Pulumi
            told.add(up)
        told |= pulumis
    return False


def _up_pid(project: Project, stack: str) -> int | None:
    with suppress(OSError, ValueError):
        if stack in stacks_going_up(project):
            return int(up_file(project, stack).read_text())
    return None


def _pulumi_pids(project: Project, stack: str) -> list[int]:
    with suppress(LlamaliftError, OSError):
        if project.known_id():
            return [holder.pid for holder in _live_local_holders(project, stack)]
    return []


def _live_local_holders(project: Project, stack: str) -> list[Holder]:
    return [each for each in read_holders(project, stack) if each.is_local() and not each.is_dead()]


def _send(pid: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)
