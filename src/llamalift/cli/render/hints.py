"""Commands to suggest, in a form that works where the user is."""

import os
import re
import shlex
from pathlib import Path

from llamalift.project.project import Project


def command(project: Project, stack: str, words: str) -> str:
    """Return a command for a stack, with -C if the user is outside the project."""
    inside = project.root in (Path.cwd(), *Path.cwd().parents)
    return f"{_program()} {words}{_where(None if inside else project.root)} -s {stack}"


def adapt(message: str, folder: Path | None) -> str:
    """Return a message in which the commands that it suggests are called as this one was."""
    return re.sub(r"`llamalift (\w+)", lambda m: f"`{_program()} {m[1]}{_where(folder)}", message)


def _program() -> str:
    # scripts/llamalift says how it was called, since `llamalift` is then not on PATH.
    return shlex.quote(os.environ.get("LLAMALIFT_PROGRAM", "llamalift"))


def _where(folder: Path | None) -> str:
    return f" -C {shlex.quote(str(folder))}" if folder else ""
