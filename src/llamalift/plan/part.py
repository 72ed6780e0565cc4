"""The files that one of a model's sources stands for."""

import re
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, ClassVar, Literal

from llamalift.files import fingerprint
from llamalift.spec.sections.machine import MachineSpec
from llamalift.values.base import Value
from llamalift.values.lock import LockedModel

if TYPE_CHECKING:
    from llamalift.onhost.download.checked_file import HostFile

Role = Literal["main", "draft", "vision", "lora"]


class PartLocation(Value):
    """Where a part's files come from."""

    omitted_at_default: ClassVar[tuple[str, ...]] = ("extra_location",)

    origin: Literal["hub", "url", "s3", "file", "cluster"]
    locations: tuple[str, ...]
    """For each locked file, its address, or its path on the user's computer or the cluster."""
    extra_location: str | None = None
    """The same for the extra file of a recipe. With a commit, that file lies on the Hub."""


class Part(PartLocation):
    """A model, its draft, its projector or an adapter: the locked files, and their places."""

    role: Role
    locked: LockedModel

    @property
    def size(self) -> int:
        """The bytes that are served. For a recipe's result that is an estimate."""
        return self.locked.shape.tensor_bytes if self.locked.recipe else self.source_size

    @property
    def source_size(self) -> int:
        """The bytes of its locked files."""
        return sum(file.size for file in self.locked.files)

    @property
    def key(self) -> str:
        """A name for what is served, which changes with its files and with its recipe."""
        checksums = [file.sha256 for file in self.locked.files]
        if not (recipe := self.locked.recipe):
            return fingerprint(checksums, 12)
        paths = [file.path for file in self.locked.files]
        scripts = recipe.scripts.sha256 if recipe.scripts else None
        extra = recipe.extra.file.sha256 if recipe.extra else None
        return fingerprint([paths, checksums, recipe.result, scripts, recipe.quantize, extra], 16)

    @property
    def needs_token(self) -> bool:
        """Whether the Hub gives its files only for a token."""
        return self.locked.needs_token

    @property
    def path_on_host(self) -> str:
        """The file that is served, or a split model's first, within a stack's or cache's folder."""
        return self.host_files()[0]["path"]

    def host_files(self) -> list["HostFile"]:
        """Return the files as they lie on the host: shards together, under their own names.

        A recipe's result has an estimated size, and no checksum.
        """
        folder = f"models/{self.key}"
        if recipe := self.locked.recipe:
            return [{"path": f"{folder}/{recipe.result}", "size": self.size, "sha256": ""}]
        return [
            {
                "path": f"{folder}/{self._name_on_host(file.path)}",
                "size": file.size,
                "sha256": file.sha256,
            }
            for file in self.locked.files
        ]

    def _name_on_host(self, path: str) -> str:
        name = PurePosixPath(path).name
        # llama.cpp splits its list of adapters at , and :, and a router's file has no ; or #.
        return re.sub("[,:;#]", "-", name) if self.role == "lora" else name


def is_made_on_machine(part: Part, machine: MachineSpec) -> bool:
    """Return whether a part's recipe is carried out on the machine, and not on this computer.

    The machine does it where that spares an upload. A Slurm job may have no network.
    """
    if not part.locked.recipe or machine.kind.is_on_cluster:
        return False
    return machine.kind.is_this_computer or part.origin != "file"
