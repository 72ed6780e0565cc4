"""A GGUF model on the user's computer."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from llamalift.models.gguf.shapes import read_shape
from llamalift.models.sources.checksums import lock_files, read_file
from llamalift.plan.part import Part, Role
from llamalift.values.lock import LockedModel, ModelFile
from llamalift.values.progress import Report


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
