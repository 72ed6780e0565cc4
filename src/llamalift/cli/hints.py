"""Commands to suggest, in a form that works where the user is."""

import os
import shlex
from pathlib import Path

from llamalift.project.project import Project


def command(project: Project, stack: str, words: str) -> str:
    # scripts/llamalift says how it was called, since `llamalift` is then not on PATH.
    program = os.environ.get("LLAMALIFT_PROGRAM", "llamalift")
    inside = project.root in (Path.cwd(), *Path.cwd().parents)
    where = "" if inside else f" -C {shlex.quote(str(project.root))}"
    return f"{shlex.quote(program)} {words}{where} -s {stack}"
