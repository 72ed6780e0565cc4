"""A model's shape from its GGUF header alone, wherever the bytes come from."""

import math
import re
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gguf.constants import GGML_QUANT_SIZES

from llamalift.errors import BadInput
from llamalift.values.shape import Shape

MAX_HEADER_BYTES = 128 << 20
MAX_ENTRIES = 1 << 16
MAX_ARRAY_ITEMS = 1 << 22
_KEPT_ARRAY_ITEMS = 1024
_READ_AHEAD = 4 << 20

_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
# llama.cpp looks these up on the CPU, even at full offload.
_INPUT_TENSORS = ("token_embd.", "position_embd.", "token_types.", "per_layer_token_embd.")
_EXPERTS = "ffn_(up|down|gate|gate_up)_(ch)?exps"

Read = Callable[[int, int], bytes]
"""Gives the bytes at an offset, up to a length."""


@dataclass(frozen=True)
class Header:
    metadata: dict[str, Any]
    """Long arrays, such as the vocabulary, are replaced by a range of their length."""
    tensors: dict[str, int]
    """Each tensor's size in bytes."""


def read_header(name: str, size: int, read: Read) -> Header:
    cursor = _Cursor(name, size, read)
    if size < 24 or cursor.take(4) != b"GGUF":
        raise BadInput(
            f"{name} is not a GGUF file. If it came from a web page, use the download link."
        )
    if (version := cursor.scalar("I")) not in (2, 3):
        raise BadInput(f"{name} is GGUF version {version}. Use a file of version 2 or 3.")
    tensor_count, entry_count = cursor.count(MAX_ENTRIES), cursor.count(MAX_ENTRIES)
    metadata = {cursor.text(): cursor.value(cursor.scalar("I")) for _ in range(entry_count)}
    rows = sorted(cursor.tensor() for _ in range(tensor_count))
    alignment = metadata.get("general.alignment", 32)
    if not isinstance(alignment, int) or alignment < 1:
        raise cursor.damaged("its alignment is absurd")
    room = size - math.ceil(cursor.position / alignment) * alignment
    ends = [*(offset for offset, _, _ in rows[1:]), room]
    tensors = {}
    for (offset, tensor, length), end in zip(rows, ends, strict=False):
        if offset + max(length, 0) > room:
            raise cursor.damaged("it is cut short")
        # For a type that is newer than our table, the room up to the next tensor is its size.
        tensors[tensor] = length if length >= 0 else end - offset
    return Header(metadata, tensors)


def shape_of(name: str, shards: Sequence[Header]) -> Shape:
    metadata = shards[0].metadata
    if (count := metadata.get("split.count") or 1) != len(shards):
        raise BadInput(
            f"{name} is one of {count} parts. Keep them together under their own names, "
            "which end in -00001-of-0000N.gguf."
        )
    architecture = str(metadata.get("general.architecture"))
    own = {key.removeprefix(f"{architecture}."): value for key, value in metadata.items()}
    tensors = {tensor: size for shard in shards for tensor, size in shard.tensors.items()}
    on_cpu = sum(size for tensor, size in tensors.items() if tensor.startswith(_INPUT_TENSORS))
    # With no output layer of its own, a model uses a copy of its embeddings, on the GPU.
    tied = 0 if "output.weight" in tensors else tensors.get("token_embd.weight", 0)
    try:
        return Shape(
            architecture=architecture,
            layers=own["block_count"],
            trained_context=own["context_length"],
            vocabulary=own.get("vocab_size") or len(own["tokenizer.ggml.tokens"]),
            kv_values=_kv_values(own),
            tensor_bytes=sum(tensors.values()),
            gpu_bytes=sum(tensors.values()) - on_cpu + tied,
            layer_bytes=_by_layer(tensors, own["block_count"], ""),
            expert_bytes=_by_layer(tensors, own["block_count"], _EXPERTS),
        )
    except (KeyError, TypeError, ValueError, ZeroDivisionError):
        raise BadInput(
            f"{name} is not a language model (its architecture is {architecture}). A vision "
            "projector or an adapter cannot be served alone: choose the model's main file."
        ) from None


def _by_layer(tensors: dict[str, int], layers: int, pattern: str) -> tuple[int, ...]:
    sizes = [0] * layers
    for name, size in tensors.items():
        if (match := re.match(rf"blk\.(\d+)\.{pattern}", name)) and int(match[1]) < layers:
            sizes[int(match[1])] += size
    return tuple(sizes) if any(sizes) else ()


def _kv_values(own: dict[str, Any]) -> int:
    layers, heads = own["block_count"], own.get("attention.head_count", 0)
    kv_heads = own.get("attention.head_count_kv", heads)
    all_heads = sum(kv_heads) if isinstance(kv_heads, list) else kv_heads * layers
    if not all_heads:
        return 0
    default = own["embedding_length"] // (max(heads) if isinstance(heads, list) else heads)
    key = own.get("attention.key_length", default)
    # Latent attention caches keys only.
    value = 0 if "attention.key_length_mla" in own else own.get("attention.value_length", default)
    if not isinstance(kv_heads, list):
        all_heads //= own.get("full_attention_interval", 1)
    return int(all_heads * (key + value))


class _Cursor:
    def __init__(self, name: str, size: int, read: Read) -> None:
        self.name, self.size, self.read = name, size, read
        self.position = 0
        self.buffer, self.start = b"", 0

    def damaged(self, reason: str) -> BadInput:
        return BadInput(f"{self.name} is a damaged GGUF file: {reason}. Fetch it again.")

    def take(self, length: int) -> bytes:
        end = self.position + length
        if end > self.start + len(self.buffer):
            if end > MAX_HEADER_BYTES:
                raise self.damaged(f"its header is over {MAX_HEADER_BYTES >> 20} MiB")
            if end > self.size:
                raise self.damaged("it is cut short")
            ahead = min(max(length, _READ_AHEAD), self.size - self.position)
            self.buffer, self.start = self.read(self.position, ahead), self.position
            if len(self.buffer) < length:
                raise self.damaged("it is cut short")
        self.position = end
        return self.buffer[end - length - self.start : end - self.start]

    def scalar(self, code: str) -> Any:
        return struct.unpack(f"<{code}", self.take(struct.calcsize(f"<{code}")))[0]

    def count(self, limit: int, code: str = "Q") -> int:
        if (count := int(self.scalar(code))) > limit:
            raise self.damaged(f"it claims {count:,} of something, and the limit is {limit:,}")
        return count

    def text(self) -> str:
        return self.take(self.scalar("Q")).decode(errors="replace")

    def value(self, kind: int, nested: bool = False) -> Any:
        if kind in _SCALARS:
            return self.scalar(_SCALARS[kind])
        if kind == _STRING:
            return self.text()
        if kind != _ARRAY or nested:
            raise self.damaged(f"it holds a value of unknown type {kind}")
        item, count = self.scalar("I"), self.count(MAX_ARRAY_ITEMS)
        if count <= _KEPT_ARRAY_ITEMS:
            return [self.value(item, nested=True) for _ in range(count)]
        if item in _SCALARS:
            self.position += count * struct.calcsize(f"<{_SCALARS[item]}")
        else:
            for _ in range(count):
                self.value(item, nested=True)
        return range(count)

    def tensor(self) -> tuple[int, str, int]:
        """Offset, name, and size in bytes: -1 when the type is unknown."""
        name = self.text()
        values = math.prod(self.scalar("Q") for _ in range(self.count(4, "I")))
        block = GGML_QUANT_SIZES.get(self.scalar("I"))
        return self.scalar("Q"), name, values // block[0] * block[1] if block else -1
