"""A folder or repository of safetensors, as the library transformers saves it."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from llamalift.errors import BadInput
from llamalift.models.sources.checksums import read_file
from llamalift.models.sources.hub import HubFile, Repository

MAX_JSON_BYTES = 128 << 20
_INDEX = "model.safetensors.index.json"
_WEIGHTS = re.compile(r"model[^/]*\.safetensors")
_TOKENIZER = re.compile(
    r"[^/]*((vocab|tekken)[^/]*\.(json|txt)|tokenizer\.jsonl?|\.(model|model\.v\d|tiktoken))"
)
# What the script may read beside the weights. It tells some rerankers by their README.md.
_SETTINGS = re.compile(
    r"[^/]*(config|token|merges|template|modules)[^/]*\.(json|txt|jinja)"
    r"|README\.md|model\.safetensors\.index\.json"
    r"|\d+_\w+/(config\.json|model\.safetensors)"  # a stage of sentence-transformers
    r"|additional_chat_templates/[^/]+\.jinja"
)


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
            return read_file(folder / path, offset, length)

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

    @property
    def has_weights(self) -> bool:
        """Whether it holds a whole model's safetensors, and not only an adapter's."""
        return any(map(_WEIGHTS.fullmatch, self.sizes))

    @property
    def has_tokenizer(self) -> bool:
        """Whether it holds a vocabulary, in any of the usual files."""
        return any(map(_TOKENIZER.fullmatch, self.sizes))

    @cached_property
    def weights(self) -> list[str]:
        """The files of the model's weights: those that its index names, if it has one."""
        index = self.read_json(_INDEX)
        if index is None:
            return sorted(filter(_WEIGHTS.fullmatch, self.sizes))
        by_tensor = index.get("weight_map") if isinstance(index, dict) else None
        names = sorted(set(map(str, by_tensor.values()))) if isinstance(by_tensor, dict) else []
        lacking = [name for name in names if name not in self.sizes]
        if lacking:
            raise BadInput(
                f"{self.name} lacks {lacking[0]}, which {_INDEX} names.",
                remedy="Copy all of the model's files, or delete an earlier save's index.",
            )
        if not names or not all(name.endswith(".safetensors") for name in names):
            raise BadInput(
                f"{_INDEX} in {self.name} is no index of safetensors.",
                remedy="Save the model again.",
            )
        return names

    def list_model_files(self) -> list[str]:
        """Return the files that converting its model reads. None of them is code or a pickle."""
        settings = [
            path
            for path in sorted(self.sizes)
            if (_SETTINGS.fullmatch(path) or _TOKENIZER.fullmatch(path)) and path[0] != "."
        ]
        return [*self.weights, *settings]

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
