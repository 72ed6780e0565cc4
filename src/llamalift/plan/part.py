"""The files that one of a model's sources stands for."""

from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Literal

from llamalift.files import fingerprint
from llamalift.values.base import Value
from llamalift.values.lock import LockedModel

if TYPE_CHECKING:
    from llamalift.onhost.download.checked_file import HostFile

Role = Literal["main", "draft", "vision"]


class PartLocation(Value):
    """Where a part's files come from."""

    origin: Literal["hub", "url", "s3", "file", "cluster"]
    locations: tuple[str, ...]
    """For each locked file, its address, or its path on the user's computer or the cluster."""


class Part(PartLocation):
    """A model, its draft or its projector: the locked files, and where they come from."""

    role: Role
    locked: LockedModel

    @property
    def size(self) -> int:
        """The bytes of all its files."""
        return sum(file.size for file in self.locked.files)

    @property
    def needs_token(self) -> bool:
        """Whether the Hub gives its files only for a token."""
        return self.locked.needs_token

    def host_files(self) -> list["HostFile"]:
        """Return the files as they lie on the host: shards together, under their own names."""
        folder = f"models/{fingerprint([file.sha256 for file in self.locked.files], 12)}"
        return [
            {
                "path": f"{folder}/{PurePosixPath(file.path).name}",
                "size": file.size,
                "sha256": file.sha256,
            }
            for file in self.locked.files
        ]
