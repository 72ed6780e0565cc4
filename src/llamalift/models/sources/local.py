"""A GGUF model on the user's computer, and what a path that holds no model may mean."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from llamalift.errors import BadInput, suggest
from llamalift.models.gguf.shapes import read_shape
from llamalift.models.sources.checksums import lock_files, read_file
from llamalift.plan.part import Part, Role
from llamalift.spec.quantize import TYPES
from llamalift.values.lock import LockedModel, ModelFile
from llamalift.values.progress import Report

# A trainer's output folder, and a repository's folder in the cache of the Hub's library.
_MODELS_BELOW = ("*/config.json", "*/adapter_config.json", "snapshots/*/config.json")


def read_local(
    role: Role,
    name: str,
    locked: LockedModel | None,
    report: Report,
    paths: Sequence[Path],
    *,
    is_preview: bool,
) -> Part:
    """Return the part made of these files. While they are the locked ones, the lock stands."""
    files = [ModelFile(path=path.name, size=path.stat().st_size, sha256="") for path in paths]
    # The header comes first, so that a wrong file is refused before gigabytes are hashed.
    shape = read_shape(files, [partial(read_file, path) for path in paths])
    hashed = lock_files({path.name: path for path in paths}, locked, report, is_preview=is_preview)
    if not (locked and locked.files == hashed):
        locked = LockedModel(source=name, files=hashed, shape=shape)
    return Part(role=role, locked=locked, origin="file", locations=tuple(map(str, paths)))


def nothing_at(path: Path, role: Role) -> BadInput:
    """Return the error for a source's path that does not exist."""
    problem = f"There is no {'adapter' if role == 'lora' else 'model'} at {path}."
    stem, _, tag = path.name.rpartition(":")
    if stem and (path.parent / stem).exists():
        if role == "lora":
            return BadInput(problem, remedy="Write the path under source, and a scale under scale.")
        if tag.upper() in TYPES:
            return BadInput(problem, remedy=f"Write the path alone, and {tag} under quantize.")
    near = [*sorted(path.parent.glob("*.gguf")), *_folders_with(path.parent, _MODELS_BELOW[:2])]
    return BadInput(problem, remedy=suggest(path.name, (each.name for each in near)))


def require_no_models_below(folder: Path) -> None:
    """Refuse a folder with no model of its own by naming those that lie further down."""
    if below := _folders_with(folder, _MODELS_BELOW):
        names = ", ".join(each.relative_to(folder).as_posix() for each in below)
        raise BadInput(
            f"{folder} holds no model itself.", remedy=f"Name one of its folders: {names}."
        )


def _folders_with(folder: Path, patterns: Sequence[str]) -> list[Path]:
    """Return the folders that hold such a file, with checkpoint-50 before checkpoint-100."""
    found = {file.parent for pattern in patterns for file in folder.glob(pattern)}
    return sorted(found, key=lambda each: re.sub(r"\d+", lambda n: n[0].zfill(12), str(each)))
