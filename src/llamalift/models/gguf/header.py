"""Reading a GGUF header alone, wherever the bytes come from, in bounded time and memory."""

import hashlib
import math
import struct
from array import array
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from llamalift.errors import BadInput
from llamalift.values.catalog.builds import TENSOR_TYPES
from llamalift.values.shape import MAX_LAYERS

MAX_HEADER_BYTES = 128 << 20
MAX_KEYS = 4096
MAX_TENSORS = 1 << 16
MAX_STRINGS = 1 << 22
"""In all of a header's arrays together."""
MAX_NAME_BYTES = 256
_FIRST_READ, _LARGEST_READ = 1 << 20, 4 << 20

# The code in `struct` for each of GGUF's types of number.
_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIifBQqd", strict=True))
_STRING, _ARRAY = 8, 9
_LENGTH = struct.Struct("<Q")
_TOKENS = "tokenizer.ggml.tokens"
# llama.cpp compares two vocabularies from this token on, and lets their sizes differ by so many.
_FIRST_COMPARED = 5
VOCABULARY_SLACK = 128

Read = Callable[[int, int], bytes]
"""Gives the bytes at an offset, up to a length."""


class TensorForm(NamedTuple):
    """A tensor's type and dimensions."""

    kind: int
    """The number of the type that it has."""
    dimensions: tuple[int, ...]
    """In ggml's order, which is the reverse of PyTorch's."""

    @property
    def row(self) -> int:
        """The values in one row. A type's block must divide them."""
        return self.dimensions[0] if self.dimensions else 1

    @property
    def values(self) -> int:
        """The values in all rows."""
        return math.prod(self.dimensions)


@dataclass(frozen=True)
class Header:
    """What a GGUF file says before its weights."""

    metadata: dict[str, Any]
    """Long text is None. An array that is long, or of text, is a range of its length."""
    tensors: dict[str, int]
    """Each tensor's size in bytes."""
    types: frozenset[int]
    token_digests: dict[int, str]
    """Of the first so many tokens, at counts that any vocabulary of a like size shares."""
    forms: dict[str, TensorForm] = field(default_factory=dict)


class _TensorInfo(NamedTuple):
    offset: int
    name: str
    form: TensorForm


def read_header(name: str, size: int, read: Read) -> Header:
    """Read the header of a file of `size` bytes, and refuse one that is damaged or cut short."""
    cursor = _Cursor(name, size, read)
    if size < 24 or cursor.take(4) != b"GGUF":
        raise BadInput(
            f"{name} is not a GGUF file. If it came from a web page, use the download link."
        )
    if (version := cursor.scalar("I")) not in (2, 3):
        raise BadInput(
            f"{name} is GGUF version {version}. Use a little-endian file of version 2 or 3."
        )
    tensor_count = cursor.count(MAX_TENSORS, "tensors")
    key_count = cursor.count(MAX_KEYS, "keys")
    metadata = dict(cursor.entry() for _ in range(key_count))
    rows = sorted(cursor.tensor() for _ in range(tensor_count))
    if len(metadata) < key_count or len({row.name for row in rows}) < tensor_count:
        raise cursor.damaged("it has a key or a tensor twice")
    alignment = metadata.get("general.alignment", 32)
    if not isinstance(alignment, int) or alignment < 1 or alignment & (alignment - 1):
        raise cursor.damaged("its alignment is absurd")
    room = size - math.ceil(cursor.position / alignment) * alignment
    ends = [*(row.offset for row in rows[1:]), room]
    tensors = {}
    for (offset, tensor, form), end in zip(rows, ends, strict=False):
        # For a type that is newer than our table, the room up to the next tensor is its size.
        _, block, length = TENSOR_TYPES.get(form.kind, ("", 0, 0))
        tensors[tensor] = form.values // block * length if block else max(0, end - offset)
        if offset + tensors[tensor] > room:
            raise cursor.damaged("it is cut short")
    types = frozenset(row.form.kind for row in rows)
    forms = {row.name: row.form for row in rows}
    return Header(metadata, tensors, types, cursor.token_digests, forms)


class _Cursor:
    """A position in a file, which reads ahead and keeps within the limits."""

    def __init__(self, name: str, size: int, read: Read) -> None:
        self.name = name
        self.size = size
        self.read = read
        self.position = 0
        self.buffer = b""
        self.start = 0  # where in the file the buffer begins
        self.strings_left = MAX_STRINGS
        self.token_digests: dict[int, str] = {}

    def damaged(self, reason: str) -> BadInput:
        return BadInput(f"{self.name} is a damaged GGUF file: {reason}. Fetch it again.")

    def require(self, length: int) -> None:
        if self.position + length > MAX_HEADER_BYTES:
            raise self.damaged(f"its header is over {MAX_HEADER_BYTES >> 20} MiB")
        if self.position + length > self.size:
            raise self.damaged("it is cut short")

    def skip(self, length: int) -> None:
        self.require(length)
        self.position += length

    def take(self, length: int) -> bytes:
        end = self.position + length
        if end > self.start + len(self.buffer):
            self.require(length)
            # Most shards have a short header, so only a long one gets large reads.
            ahead = _LARGEST_READ if self.position else _FIRST_READ
            ahead = min(ahead, min(self.size, MAX_HEADER_BYTES) - self.position)
            self.buffer, self.start = self.read(self.position, ahead), self.position
            if len(self.buffer) < length:
                raise self.damaged("it is cut short")
        self.position = end
        return self.buffer[end - length - self.start : end - self.start]

    def scalar(self, code: str) -> Any:
        return struct.unpack(f"<{code}", self.take(struct.calcsize(f"<{code}")))[0]

    def count(self, limit: int, things: str, code: str = "Q") -> int:
        if (count := int(self.scalar(code))) > limit:
            raise self.damaged(f"it claims {count:,} {things}, and the limit is {limit:,}")
        return count

    def label(self) -> str:
        return self.take(self.count(MAX_NAME_BYTES, "bytes for a name")).decode(errors="replace")

    def entry(self) -> tuple[str, Any]:
        key, kind = self.label(), self.scalar("I")
        if kind in _SCALARS:
            return key, self.scalar(_SCALARS[kind])
        if kind == _ARRAY:
            return key, self.items(key)
        if kind != _STRING:
            raise self.damaged(f"it holds a value of unknown type {kind}")
        if (length := self.scalar("Q")) > MAX_NAME_BYTES:
            self.skip(length)
            return key, None
        return key, self.take(length).decode(errors="replace")

    def items(self, key: str) -> Any:
        if (kind := self.scalar("I")) in _SCALARS:
            count, numbers = self.scalar("Q"), array(_SCALARS[kind])
            if count <= MAX_LAYERS:
                numbers.frombytes(self.take(count * numbers.itemsize))
                return numbers
            self.skip(count * numbers.itemsize)
            return range(count)
        if kind != _STRING:
            raise self.damaged(f"it holds an array of unknown type {kind}")
        count = self.count(self.strings_left, "strings in an array")
        self.strings_left -= count
        self.require(count * _LENGTH.size)
        if key == _TOKENS and count > _FIRST_COMPARED:
            self.tokens(count)
        else:
            self.strings(count, len)
        return range(count)

    def tokens(self, count: int) -> None:
        digest, done = hashlib.sha256(), _FIRST_COMPARED
        self.strings(done, len)
        whole = count - count % VOCABULARY_SLACK
        for mark in (whole - VOCABULARY_SLACK, whole, count):
            if mark > done:
                self.strings(mark - done, digest.update)
                self.token_digests[mark], done = digest.hexdigest()[:12], mark

    def strings(self, count: int, see: Callable[[bytes], object]) -> None:
        """Pass over strings. A vocabulary is nearly all of a header, so this loop is kept bare."""
        unpack = _LENGTH.unpack_from
        while count:
            buffer = self.buffer
            begin = at = self.position - self.start
            last = len(buffer) - _LENGTH.size
            while count and at <= last:
                following = at + 8 + unpack(buffer, at)[0]
                if following > last:
                    break
                at = following
                count -= 1
            see(buffer[begin:at])
            self.position = self.start + at
            if count:
                # The one that reaches the end of the buffer.
                prefix = self.take(_LENGTH.size)
                if (length := unpack(prefix)[0]) > _FIRST_READ:
                    raise self.damaged(f"it claims {length:,} bytes for one word")
                see(prefix + self.take(length))
                count -= 1

    def tensor(self) -> _TensorInfo:
        name = self.label()
        lengths = tuple(self.scalar("Q") for _ in range(self.count(4, "dimensions", "I")))
        kind = self.scalar("I")
        return _TensorInfo(self.scalar("Q"), name, TensorForm(kind, lengths))
