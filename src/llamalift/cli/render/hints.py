"""Commands to suggest, in a form that works where the user is."""

import os
import re
import shlex
from pathlib import Path

from llamalift.errors import has_working_folder
from llamalift.project.project import Project, is_in_reach


def command(project: Project, stack: str, words: str) -> str:
    """Return a command for a stack, with -C if the user is outside the project."""
    inside = has_working_folder() and Path.cwd().is_relative_to(project.root)
    folder = None if inside or is_in_reach(project, stack) else project.root
    return f"{_program()} {words}{_where(folder)} -s {stack}"


def adapt(message: str, folder: Path | None) -> str:
    """Return a message in which the commands that it suggests are called as this one was."""
    return re.sub(r"`llamalift (\w+)", lambda m: f"`{_program()} {m[1]}{_where(folder)}", message)


def _program() -> str:
    # scripts/llamalift says how it was called, since `llamalift` is then not on PATH.
    return shlex.quote(os.environ.get("LLAMALIFT_PROGRAM", "llamalift"))


def _where(folder: Path | None) -> str:
    return f" -C {shlex.quote(str(folder))}" if folder else ""
