"""`extend`: giving a guarded machine more time."""

import time
from dataclasses import dataclass

from llamalift.errors import BadInput, LlamaliftError
from llamalift.project import records
from llamalift.project.project import Project
from llamalift.values.console import Console
from llamalift.values.intent import Intent
from llamalift.values.progress import parse_duration
from llamalift.workflows.stack import Stack

_LONGEST_SECONDS = 31 * 86400


@dataclass(frozen=True)
class ExtendResult:
    """How long a machine now has. The fields are the keys of --json."""

    stack: str
    deadline: float | None
    """Unset where the guard limits only idleness."""
    seconds_left: float
    """Until the deadline, or without one until the machine may count as idle again."""


def extend(
    project: Project, stack_name: str | None, length: str, intent: Intent, console: Console
) -> ExtendResult:
    """Move the deadline of a stack's machine, or of the only one that has a guard."""
    seconds = _parse_length(length)
    stack = Stack(project, stack_name or _find_only_guarded(project))
    machine = stack.require_server().machine
    target = stack.target(machine, intent)
    if target.has_ended(machine):
        raise LlamaliftError(f"{machine} has ended.", remedy=f"Run `llamalift up -s {stack.name}`.")

    with console.working():
        if warning := target.extend(machine, seconds):
            console.note(f"warning: {warning}")
    history = records.history_of(project, machine)
    deadline = machine.deadline(history)
    return ExtendResult(stack.name, deadline, (deadline or history.held_until) - time.time())


def _parse_length(length: str) -> float:
    try:
        seconds = parse_duration(length)
    except ValueError as error:
        raise BadInput(str(error)) from None
    if not 0 < seconds <= _LONGEST_SECONDS:
        raise BadInput(
            f"{length} is out of range.", remedy="Extend by more than nothing, and up to 31d."
        )
    return seconds


def _find_only_guarded(project: Project) -> str:
    stacks = sorted({machine.stack for machine in records.load(project) if machine.limits})
    if len(stacks) != 1:
        raise BadInput(
            f"Name a stack with -s. Those that have a guard: {', '.join(stacks) or 'none'}."
        )
    return stacks[0]
