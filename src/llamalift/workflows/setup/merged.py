"""`plan --merged`: a stack's file as llamalift reads it."""

import os
from dataclasses import dataclass
from typing import Any

from llamalift.project.project import Project
from llamalift.spec.load import load_merged
from llamalift.spec.reading.merged_text import show_data, show_text


@dataclass(frozen=True)
class MergedStack:
    """A stack file over its bases, with its variables put in and its secrets hidden."""

    text: str
    data: dict[str, Any]
    files: list[str]
    """The stack's own and then its bases, seen from the project's folder."""


def merge_stack(project: Project, stack: str) -> MergedStack:
    """Return a stack's merged file. Nothing but the stack files is read, and nothing is written."""
    merged = load_merged(project.stack_file(stack))
    files = [os.path.relpath(each, project.root) for each in merged.files]
    return MergedStack(show_text(merged.root, project.root), show_data(merged.root), files)
