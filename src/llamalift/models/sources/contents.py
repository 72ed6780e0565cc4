"""A repository's or folder's GGUF files: which are models, which are heads, and which is meant."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import PurePosixPath
from typing import Literal

from llamalift.debug import log_swallowed
from llamalift.errors import BadInput
from llamalift.models.gguf.header import Header
from llamalift.models.gguf.shapes import PROJECTOR
from llamalift.models.sources.file_names import (
    DEFAULT_QUANTISATION,
    all_shards,
    bits,
    first_files,
    in_default_order,
    is_projector,
    matching,
    named_file,
    no_such_tag,
    quantisation,
    shard_names,
    suits_auto,
    tags_of,
    without_part,
)
from llamalift.plan.part import Role
from llamalift.values.shape import HEAD_KINDS, HeadKind, Shape, head_architecture, head_kind

Kind = HeadKind | Literal["model", "projector", "imatrix", "adapter"]

_DESCRIPTIONS = {
    "projector": "a vision projector",
    "imatrix": "an importance matrix",
    "adapter": "an adapter",
}
_HEAD_WORDS = re.compile(r"(?i)mtp|nextn|eagle|dflash|dspark|lilicorr|assistant|draft|specul|head")
_OTHER_WORDS = re.compile(r"(?i)imat|mmproj|projector|vision|lora|adapter")
_MATRIX_NAME = re.compile(r"(?i)(^|[._-])imatrix\.gguf$|^imatrix")
# A file with more than this share of a model's weights is an edition of it, and not its head.
_HEAD_SHARE = 0.75


@dataclass(frozen=True)
class Head:
    """A draft head's file in a repository or folder."""

    kind: HeadKind
    source: str
    """The source that names this file outright."""
    path: str
    size: int


class Contents:
    """Tells files apart by their headers, and reads one only when the answer depends on it.

    A name alone is not enough: `m-MTP-Q8_0.gguf` is a whole model in one repository, and only a
    head in another.
    """

    def __init__(
        self,
        where: str,
        sizes: Mapping[str, int],
        read_shape: Callable[[Sequence[str]], Shape],
        read_header: Callable[[str], Header],
    ) -> None:
        self.where = where
        self.sizes = sizes
        self._read_shape = read_shape
        self._read_header = read_header
        self._kinds: dict[str, Kind] = {}
        self.firsts = sorted(first_files(sizes), key=_llama_cpp_passes_over)
        # Beside a file with a plain name, one that llama.cpp would pass over is no model.
        self._has_plain_name = any(_named_kind(first) == "model" for first in self.firsts)

    def is_model(self, first: str) -> bool:
        """Return whether a file can be served by itself. One that cannot be read may be."""
        return self._kind(first) == "model"

    def has_one_for(self, role: Role) -> bool:
        """Return whether any file could be a main model, or a draft."""
        if role == "lora":
            return True  # no adapter is made of a model's safetensors
        usable = ("model", *HEAD_KINDS) if role == "draft" else ("model",)
        return any(self._likely_kind(first) in usable for first in self.firsts)

    def pick(self, role: Role, tag: str | None, path: str | None) -> list[str]:
        """Return the parts of the file that a source means. A draft is a head if no model fits."""
        if role == "lora":
            return self._pick_adapter(tag, path)
        if path and path.lower().endswith(".gguf"):
            parts = named_file(self.where, self.sizes, path)
            if role == "main" and self._read_kind(parts[0]) in (*HEAD_KINDS, "imatrix"):
                raise self._no_model(self.where, parts[0])
            return parts
        where = f"{self.where}/{path}" if path else self.where
        within = [first for first in self.firsts if not path or first.startswith(f"{path}/")]
        # Ollama's and llama.cpp's word for the default.
        if tag and tag.upper() == "LATEST" and not matching(within, tag):
            tag = None
        matches = matching(within, tag) if tag else in_default_order(within)
        chosen = next(filter(self.is_model, matches), None)
        if not chosen and role == "draft":
            heads = (first for first in in_default_order(matches) if self._is_head(first))
            chosen = next(heads, None)
        if chosen:
            return all_shards(self.where, self.sizes, chosen)
        if matches:
            raise self._no_model(where, matches[0])
        choices = self._models(within)
        if not choices and role == "draft":
            choices = within
        if tag and choices:
            raise no_such_tag(where, choices, tag)
        raise BadInput(f"{where} holds no GGUF model. Check the source.")

    def _pick_adapter(self, tag: str | None, path: str | None) -> list[str]:
        """Return the adapter that a source means. Of several, it has to name one."""
        if path and path.lower().endswith(".gguf"):
            return named_file(self.where, self.sizes, path)
        where = f"{self.where}/{path}" if path else self.where
        within = [first for first in self.firsts if not path or first.startswith(f"{path}/")]
        found = [first for first in within if self._kind(first) == "adapter"]
        if not found:
            raise BadInput(
                f"{where} holds no adapter: none in GGUF, and no adapter_config.json of PEFT's.",
                remedy="Name the adapter's own file or folder. A whole model goes in source.",
            )
        matches = matching(found, tag)[:1] if tag else found
        if tag and not matches:
            raise no_such_tag(where, found, tag)
        if len(matches) > 1:
            raise BadInput(f"{where} has several adapters: {', '.join(found)}. Name one in source.")
        return matches

    def pick_unambiguous(self, role: Role) -> list[str]:
        """Return the parts of a folder's only model, or of its only Q4_K_M.

        Unlike a repository, a folder may hold unrelated models, so the first is no answer.
        """
        if role == "lora":
            return self._pick_adapter(None, None)
        default = [*filter(self.is_model, matching(self.firsts, DEFAULT_QUANTISATION))]
        exact = [first for first in default if quantisation(first) == DEFAULT_QUANTISATION]
        models = exact or default or [*filter(self.is_model, self.firsts)]
        if len({without_part(first) for first in models}) > 1:
            raise BadInput(
                f"{self.where} has several models: {', '.join(models)}. Name one in source."
            )
        if models:
            return all_shards(self.where, self.sizes, min(models, key=len))
        return self.pick(role, None, None)

    def largest_first(self) -> Iterator[list[str]]:
        """Yield the parts of each model that `:auto` chooses among."""
        suitable = sorted(filter(suits_auto, self.firsts), key=self._size, reverse=True)
        found = False
        for first in filter(self.is_model, suitable):
            found = True
            yield all_shards(self.where, self.sizes, first)
        if found:
            return
        if len(models := [*filter(self.is_model, self._models(self.firsts))]) > 1:
            raise BadInput(
                f"{self.where} has nothing from Q4_K_M to Q8_0 for :auto to choose. Name one of: "
                f"{', '.join(sorted(set(tags_of(models).values())))}."
            )
        yield self.pick("main", None, None)

    def heads_for(self, model: str) -> list[Head]:
        """Return the heads that are offered for a model, best first.

        The order is llama.cpp's: by kind, then the nearest folder, the model's own quantisation,
        and the nearest number of bits. Unlike llama.cpp, this also looks in a folder of heads.
        """
        heads = [
            Head(kind, f"{self.where}/{first}", first, self._size(first))
            for first in self.firsts
            if first != model and self._may_be_head_of(model, first)
            for kind in HEAD_KINDS
            if self._likely_kind(first) == kind
        ]

        def rank(head: Head) -> tuple[int, int, bool, int]:
            shared, _ = _split_folders(model, head.path)
            return (
                HEAD_KINDS.index(head.kind),
                -shared,
                quantisation(head.path) != quantisation(model),
                abs(bits(head.path) - bits(model)),
            )

        return sorted(heads, key=rank)

    def _may_be_head_of(self, model: str, first: str) -> bool:
        if not all(part in self.sizes for part in shard_names(first)):
            return False
        # Any other folder holds another model, with its own heads.
        _, further = _split_folders(model, first)
        if further and not _HEAD_WORDS.search(further[0]):
            return False
        if _named_kind(first) in HEAD_KINDS:
            return True
        if not _HEAD_WORDS.search(first):
            return False
        if not (bits(model) and bits(first)):
            return True
        return self._size(first) / bits(first) < _HEAD_SHARE * self._size(model) / bits(model)

    def _no_model(self, where: str, other: str) -> BadInput:
        """Return the error for a source that names only `other`, which is not a model."""
        what = _DESCRIPTIONS.get(self._kind(other), "a draft head")
        problem = f"{other} in {where} is {what}, not a model."
        models = tags_of(self._models(self.firsts))
        if not models:
            use = ", and give this as its draft" if self._is_head(other) else ""
            if self._kind(other) == "adapter":
                use = ", and put this under lora"
            return BadInput(f"{problem} {where} holds no GGUF model: name one that does{use}.")
        names = (path if tag == path else f"{tag} ({path})" for path, tag in models.items())
        return BadInput(f"{problem} Name one of its models: {', '.join(names)}.")

    def _models(self, firsts: Sequence[str]) -> list[str]:
        return [first for first in firsts if self._likely_kind(first) == "model"]

    def _size(self, first: str) -> int:
        return sum(self.sizes.get(part, 0) for part in shard_names(first))

    def _is_head(self, first: str) -> bool:
        return self._kind(first) in HEAD_KINDS

    def _likely_kind(self, first: str) -> Kind:
        """Return what a file is, by its name unless that leaves doubt."""
        named = _named_kind(first)
        in_doubt = named == "model" and (_HEAD_WORDS.search(first) or _OTHER_WORDS.search(first))
        return self._kind(first) if in_doubt or first in self._kinds else named

    def _kind(self, first: str) -> Kind:
        if first not in self._kinds:
            kind = _named_kind(first)
            if kind == "model" or (kind != "projector" and not self._has_plain_name):
                kind = self._read_kind(first)
            if kind == "dflash" and "dspark" in first.lower():
                kind = "dspark"
            self._kinds[first] = kind
        return self._kinds[first]

    def _read_kind(self, first: str) -> Kind:
        try:
            shape = self._read_shape(all_shards(self.where, self.sizes, first))
        except (BadInput, OSError) as error:
            log_swallowed(error)
            return self._shapeless_kind(first)
        if shape.architecture == PROJECTOR:
            return "projector"
        if shape.adapter:
            return "adapter"
        return head_kind(shape) or "model"

    def _shapeless_kind(self, first: str) -> Kind:
        """Return what a file is whose header describes no language model."""
        try:
            metadata = self._read_header(first).metadata if first in self.sizes else {}
        except (BadInput, OSError) as error:
            # If the file is chosen, reading it fails again, and that error is the one to show.
            log_swallowed(error)
            metadata = {}
        if metadata.get("general.type") == "imatrix" or "imatrix.chunk_count" in metadata:
            return "imatrix"
        if metadata.get("general.type") == "adapter":
            return "adapter"
        return head_architecture(str(metadata.get("general.architecture"))) or _named_kind(first)


def _named_kind(path: str) -> Kind:
    """Return what a file is by the names that llama.cpp's own tools give."""
    name = PurePosixPath(path).name
    if is_projector(path):
        return "projector"
    if _MATRIX_NAME.search(name) and not quantisation(name):
        return "imatrix"
    return next((kind for kind in HEAD_KINDS if name.startswith(f"{kind}-")), "model")


def _llama_cpp_passes_over(path: str) -> bool:
    """Return whether `-hf` would never take a file for the model, whatever its header says."""
    marks = ("mmproj", "imatrix", *(f"{kind}-" for kind in HEAD_KINDS))
    return any(mark in PurePosixPath(path).name for mark in marks)


def _split_folders(model: str, other: str) -> tuple[int, tuple[str, ...]]:
    """Return how many folders two files share, and the further ones that `other` lies in."""
    folders = PurePosixPath(other).parent.parts
    pairs = zip(PurePosixPath(model).parent.parts, folders, strict=False)
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
    return shared, folders[shared:]
