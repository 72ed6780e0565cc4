"""A file that was made on a host or brought to it, and the manifest that lies beside it.

Until the file is whole, its sources and all that is made on the way lie in making/ beside it.
"""

import base64
import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TypedDict, cast

from llamalift.files import file_sha256, read_json, write_whole
from llamalift.onhost.download.checked_file import CheckedFile
from llamalift.onhost.runtime.calls import call

WORK_FOLDER = "making"
_MANIFEST = "manifest.json"
_FORMAT = 1

Tools = Mapping[str, Mapping[str, str]]
"""For each conda environment that had a part in making a file, its packages."""


class ResultNotes(TypedDict):
    """What a manifest holds."""

    format: int
    size: int
    sha256: str
    tools: Tools


@call
def find_result(root: Path, path: str) -> ResultNotes | None:
    """Return the manifest of the made file at `path`, if that is whole and has not changed."""
    file = root / path
    notes = read_json(file.with_name(_MANIFEST))
    checked = CheckedFile(file, notes.get("size"), notes.get("sha256"))
    if notes.get("format") == _FORMAT and checked.is_whole():
        return cast(ResultNotes, notes)
    return None


@call
def record_result(root: Path, path: str, size: int, sha256: str, tools: Tools) -> None:
    """Write the manifest of a file that has been checked, and delete what it was made from."""
    notes = ResultNotes(format=_FORMAT, size=size, sha256=sha256, tools=tools)
    write_whole((root / path).with_name(_MANIFEST), json.dumps(notes, indent=2))
    shutil.rmtree((root / path).with_name(WORK_FOLDER), ignore_errors=True)


@call
def read_range(root: Path, path: str, offset: int, length: int) -> str:
    """Return some of a file's bytes, in base64."""
    with (root / path).open("rb") as file:
        file.seek(offset)
        return base64.b64encode(file.read(length)).decode()


def publish(root: Path, made: Path, path: str, tools: Tools) -> None:
    """Give a tool's finished output the name `path`, with its checksum and its manifest."""
    size = made.stat().st_size
    sha256 = file_sha256(made)
    move_whole(made, root / path)
    CheckedFile(root / path, size, sha256).mark_verified()
    record_result(root, path, size, sha256, tools)


def move_whole(source: Path, target: Path) -> None:
    """Rename a file so that no crash leaves half of it under the new name."""
    with source.open("rb") as file:
        os.fsync(file.fileno())
    os.replace(source, target)
