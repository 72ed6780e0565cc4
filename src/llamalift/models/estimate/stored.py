"""The tensors that safetensors files hold, read from their headers alone."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Annotated, NamedTuple

from pydantic import Field, NonNegativeInt, TypeAdapter, ValidationError
from pydantic_core import from_json

from llamalift.errors import BadInput
from llamalift.models.sources.checkpoint import Checkpoint

MAX_HEADER_BYTES = 100_000_000
"""The limit of the safetensors library."""
MAX_TENSORS = 1 << 20
_AT_ONCE = 16
# Nearly every shard's header is shorter, and so takes one request.
_FIRST_READ = 128 << 10
_LENGTH_BYTES = 8
_LFS_POINTER = b"version https://git-lfs"


class StoredTensor(NamedTuple):
    """One entry of a safetensors header."""

    dtype: str
    shape: Annotated[tuple[NonNegativeInt, ...], Field(max_length=8)]
    data_offsets: tuple[NonNegativeInt, NonNegativeInt]


_ENTRIES = TypeAdapter(dict[str, StoredTensor])


def read_tensors(checkpoint: Checkpoint, weights: Sequence[str]) -> dict[str, StoredTensor]:
    """Return the tensors of these files by their names, or refuse a file that is damaged."""
    tensors: dict[str, StoredTensor] = {}
    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        for found in pool.map(partial(_read_file, checkpoint), weights):
            tensors |= found
            if len(tensors) > MAX_TENSORS:
                raise BadInput(
                    f"{checkpoint.name} holds more than {MAX_TENSORS:,} tensors.",
                    remedy="Name a GGUF file of this model.",
                )
    finally:
        pool.shutdown(cancel_futures=True)
    return tensors


def _read_file(checkpoint: Checkpoint, path: str) -> dict[str, StoredTensor]:
    def damaged(reason: str) -> BadInput:
        return BadInput(
            f"{path} in {checkpoint.name} is a damaged safetensors file: {reason}.",
            remedy="Fetch it again, or save the model again.",
        )

    size = checkpoint.sizes[path]
    if size < _LENGTH_BYTES:
        raise damaged("it is cut short")
    start = checkpoint.read(path, 0, min(size, _FIRST_READ))
    if start.startswith(_LFS_POINTER):
        raise BadInput(
            f"{path} in {checkpoint.name} is a Git LFS pointer, and not the weights.",
            remedy="Run `git lfs pull` in that folder.",
        )
    length = int.from_bytes(start[:_LENGTH_BYTES], "little")
    end = _LENGTH_BYTES + length
    if length > MAX_HEADER_BYTES:
        raise damaged(f"it claims a header of {length:,} bytes")
    if end > size:
        raise damaged("it is cut short")
    if end > len(start):
        start += checkpoint.read(path, len(start), end - len(start))
    try:
        entries = dict(from_json(start[_LENGTH_BYTES:end]))
        entries.pop("__metadata__", None)
        tensors = _ENTRIES.validate_python(entries)
    except (TypeError, ValueError, ValidationError):
        raise damaged("its header does not list tensors") from None
    for tensor in tensors.values():
        first, last = tensor.data_offsets
        if end + last > size:
            raise damaged("it is cut short")
        # No type has fewer than four bits.
        if math.prod(tensor.shape) > 2 * (last - first):
            raise damaged("a tensor has more values than its bytes can hold")
    return tensors
