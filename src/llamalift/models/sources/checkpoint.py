"""A folder or repository of safetensors, as the library transformers saves it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from llamalift.errors import BadInput
from llamalift.models.sources.hub import HubFile, Repository

MAX_JSON_BYTES = 128 << 20


@dataclass(frozen=True)
class Checkpoint:
    """Reads a model's or an adapter's files, whether they lie on this computer or on the Hub."""

    name: str
    """What messages call it."""
    sizes: Mapping[str, int]
    """Each file's bytes, by its path within the folder or repository."""
    read: Callable[[str, int, int], bytes]
    """Returns so many bytes of a file, given its path, an offset and a length."""

    @classmethod
    def in_folder(cls, folder: Path) -> "Checkpoint":
        """Return a folder's files, with those of the folders directly in it."""

        def read(path: str, offset: int, length: int) -> bytes:
            with (folder / path).open("rb") as file:
                file.seek(offset)
                return file.read(length)

        found = (
            path for path in sorted([*folder.glob("*"), *folder.glob("*/*")]) if path.is_file()
        )
        sizes = {path.relative_to(folder).as_posix(): path.stat().st_size for path in found}
        return cls(str(folder), sizes, read)

    @classmethod
    def on_hub(cls, repository: Repository, files: Mapping[str, HubFile]) -> "Checkpoint":
        """Return a repository's files."""
        sizes = {path: file.size for path, file in files.items()}
        return cls(repository.name, sizes, repository.read)

    @cached_property
    def config(self) -> dict[str, Any]:
        """Its config.json."""
        config = self.read_json("config.json")
        if not isinstance(config, dict):
            raise BadInput(
                f"{self.name} has no readable config.json.",
                remedy="Put the model's own beside its safetensors, or name a GGUF file.",
            )
        return config

    def read_json(self, path: str) -> Any:
        """Return what a JSON file holds, or None if there is no such file."""
        if not (size := self.sizes.get(path)):
            return None
        if size > MAX_JSON_BYTES:
            raise BadInput(f"{path} in {self.name} is over {MAX_JSON_BYTES >> 20} MiB.")
        try:
            return json.loads(self.read(path, 0, size))
        except (ValueError, RecursionError) as error:
            raise BadInput(
                f"{self.name} has no readable {path}: {error}.", remedy="Correct the file."
            ) from None
