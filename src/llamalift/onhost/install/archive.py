"""Packing a build so that it can leave the host, and unpacking it on another."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypedDict

from llamalift.files import file_sha256
from llamalift.onhost.install.cache import INVENTORY
from llamalift.onhost.install.engine import is_complete
from llamalift.onhost.runtime.calls import call
from llamalift.onhost.system.operations import Operation, operation
from llamalift.onhost.system.shared_files import lock_path

RESTORED = ".restored"


class PackedBuild(TypedDict):
    """The archive of a build."""

    size: int
    sha256: str


@call
def find_origins(root: Path, folders: Sequence[str]) -> dict[str, Literal["compiled", "restored"]]:
    """Return, of those builds that are whole, whether each was compiled here or restored."""
    return {
        folder: "restored" if (root / folder / RESTORED).exists() else "compiled"
        for folder in folders
        if is_complete(root / folder)
    }


@operation
def pack_build(operation: Operation, folder: str, path: str) -> PackedBuild:
    """Write the build in `folder`, without its virtual environment, to an archive at `path`."""
    archive = operation.root / path
    build = operation.root / folder
    archive.parent.mkdir(exist_ok=True)
    left_out = ["--exclude=./venv", f"--exclude=./{INVENTORY}"]
    operation.run(["tar", "-czf", str(archive), *left_out, "-C", str(build), "."])
    return {"size": archive.stat().st_size, "sha256": file_sha256(archive)}


@operation
def unpack_build(operation: Operation, path: str, folder: str) -> None:
    """Put the build in the archive at `path` in `folder`, whole or not at all."""
    archive = operation.root / path
    whole = (operation.root / folder).resolve()
    partial = whole.with_name(f"{whole.name}.part")
    with lock_path(operation.root, whole, operation.say):
        if is_complete(whole):
            return
        for each in (whole, partial):
            shutil.rmtree(each, ignore_errors=True)
        partial.mkdir(parents=True)
        operation.run(["tar", "-xzf", str(archive), "--no-same-owner", "-C", str(partial)])
        (partial / RESTORED).touch()
        os.replace(partial, whole)


@call
def discard_folder(root: Path, folder: str) -> None:
    """Delete a build, or a folder of archives, if it is there."""
    shutil.rmtree((root / folder).resolve(), ignore_errors=True)
