"""The mark on a stack that a Python program has started, and that its last block will stop."""

from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from llamalift.debug import suppress
from llamalift.files import read_json, write_whole
from llamalift.values.base import Value
from llamalift.values.console import Console
from llamalift.values.intent import Intent
from llamalift.workflows.stack import Stack


class LeaseMark(Value):
    """What was started. A stack without a mark is the user's own."""

    format: Literal[1] = 1
    launches: tuple[str, ...]
    """Empty until the stack is ready."""
    is_temporary: bool
    """Its stack file and lock are deleted after the stop."""


def lease_file(stack: Stack, name: str) -> Path:
    """Return the path of one of the files by which programs share a stack."""
    return stack.project.ensure_state() / "leases" / stack.name / name


def read_mark(stack: Stack) -> LeaseMark | None:
    """Return the stack's mark, if it has one that can be read."""
    with suppress(ValidationError):
        if stored := read_json(lease_file(stack, "mark.json")):
            return LeaseMark.model_validate(stored)
    return None


def write_mark(stack: Stack, mark: LeaseMark) -> None:
    """Mark the stack as one that a program has started."""
    write_whole(lease_file(stack, "mark.json"), mark.model_dump_json())


def remove_mark(stack: Stack) -> None:
    """Leave the stack without a mark."""
    lease_file(stack, "mark.json").unlink(missing_ok=True)


def take_over(stack: Stack, intent: Intent, console: Console) -> None:
    """Make the stack the user's own, if it is they who bring it up, so that no block stops it."""
    if intent.lease is None and read_mark(stack):
        remove_mark(stack)
        console.advise(
            f"A Python program started the stack {stack.name}. From here on it is yours, with its "
            f"file's guard, until `llamalift down -s {stack.name}`."
        )
