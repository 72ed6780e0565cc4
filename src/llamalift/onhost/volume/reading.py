"""Hashing a file on a network disk, without waiting for one read after another."""

import hashlib
import os
import sys
from collections.abc import Callable
from pathlib import Path

from llamalift.files import CHUNK

AHEAD_BYTES = 16 * CHUNK
# The kernel cuts each request to the disk's own read-ahead, which is often no more than this.
_REQUEST_BYTES = 128 << 10


def hash_on_volume(path: Path, report: Callable[[int, int], None] | None = None) -> str:
    """Return a file's SHA-256. `report` is given the bytes that are done, and their total.

    Each read of a network disk takes a round trip, so the kernel is asked to read far ahead of the
    hash. The file stays in the page cache, from which the server then loads it.
    """
    digest = hashlib.sha256()
    done = 0
    with path.open("rb") as file:
        total = os.fstat(file.fileno()).st_size
        _request(file.fileno(), 0, AHEAD_BYTES)
        while chunk := file.read(CHUNK):
            _request(file.fileno(), done + AHEAD_BYTES, len(chunk))
            digest.update(chunk)
            done += len(chunk)
            if report:
                report(done, total)
    return digest.hexdigest()


def _request(descriptor: int, start: int, size: int) -> None:
    """Have the kernel begin to read these bytes, and do not wait for them."""
    if sys.platform == "linux":
        for offset in range(start, start + size, _REQUEST_BYTES):
            os.posix_fadvise(descriptor, offset, _REQUEST_BYTES, os.POSIX_FADV_WILLNEED)
