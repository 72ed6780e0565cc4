"""A model that lies on a Slurm cluster already."""

from functools import partial
from pathlib import PurePosixPath
from typing import Protocol

from llamalift.errors import BadInput
from llamalift.models.gguf.shapes import read_shape
from llamalift.models.sources.file_names import shard_names
from llamalift.plan.part import Part, Role
from llamalift.values.lock import LockedModel, ModelFile
from llamalift.values.progress import Report


class ClusterFiles(Protocol):
    """Reads files that lie on a cluster, through its login node."""

    def size(self, path: str) -> int:
        """Return a file's size in bytes."""

    def read(self, path: str, offset: int, length: int) -> bytes:
        """Return up to `length` bytes of a file, from `offset` on."""

    def sha256(self, path: str, report: Report) -> str:
        """Return a file's checksum, which is computed on the cluster."""


def find(
    role: Role,
    cluster: ClusterFiles,
    path: str,
    checksums: tuple[str, ...],
    locked: LockedModel | None,
    report: Report | None,
) -> Part:
    """Return the part at a path on the cluster.

    With a `report`, a file of which no SHA-256 is known is read once, there, to get it.
    """
    paths = tuple(shard_names(path))
    if not (locked and checksums in ((), tuple(file.sha256 for file in locked.files))):
        if checksums and len(checksums) != len(paths):
            raise BadInput(f"{path} has {len(paths)} part(s). Give sha256 one for each, in order.")
        files = [
            ModelFile(path=PurePosixPath(each).name, size=cluster.size(each), sha256="")
            for each in paths
        ]
        # The header comes first, so that a wrong file is refused before gigabytes are read.
        shape = read_shape(files, [partial(cluster.read, each) for each in paths])
        known = checksums or [cluster.sha256(each, report) if report else "" for each in paths]
        hashed = (f.model_copy(update={"sha256": s}) for f, s in zip(files, known, strict=True))
        locked = LockedModel(source=f"cluster:{path}", files=tuple(hashed), shape=shape)
    return Part(role=role, locked=locked, origin="cluster", locations=paths)
