"""The files that one of a model's sources stands for."""

from pathlib import PurePosixPath
from typing import Any, Literal

from llamalift.files import fingerprint
from llamalift.values.base import Value
from llamalift.values.lock import LockedModel

Role = Literal["main", "draft", "vision"]


class PartLocation(Value):
    origin: Literal["hub", "url", "s3", "file", "cluster"]
    locations: tuple[str, ...]
    """For each locked file, its address, or its path on the user's computer or the cluster."""


class Part(PartLocation):
    role: Role
    locked: LockedModel

    @property
    def size(self) -> int:
        return sum(file.size for file in self.locked.files)

    @property
    def needs_token(self) -> bool:
        return self.locked.needs_token

    def host_files(self) -> list[dict[str, Any]]:
        """The files in our folder on the host: shards together, under their own names."""
        folder = f"models/{fingerprint([file.sha256 for file in self.locked.files], 12)}"
        return [
            {**file.plain(), "path": f"{folder}/{PurePosixPath(file.path).name}"}
            for file in self.locked.files
        ]
