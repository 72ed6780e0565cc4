"""Small file helpers. Standard library only, since they also run on the host."""

import fcntl
import hashlib
import json
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from llamalift.debug import log_swallowed, suppress

CHUNK = 1 << 20


def write_whole(path: Path, content: str | bytes, mode: int = 0o644) -> None:
    """Replace a file so that no reader, and no crash, ever sees half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            with suppress(PermissionError):  # a network volume may have no modes
                os.fchmod(descriptor, mode)
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def read_json(path: Path) -> dict[str, Any]:
    """Return the object in a file that can be done without: empty if it is missing or damaged."""
    try:
        found = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        log_swallowed(error)
        return {}
    return found if isinstance(found, dict) else {}


def read_chunks(path: Path, offset: int = 0) -> Iterator[bytes]:
    """Yield a file's bytes from `offset` on, a mebibyte at a time."""
    with path.open("rb") as file:
        file.seek(offset)
        while chunk := file.read(CHUNK):
            yield chunk


def file_sha256(path: Path) -> str:
    """Return a file's SHA-256 in hexadecimal."""
    digest = hashlib.sha256()
    for chunk in read_chunks(path):
        digest.update(chunk)
    return digest.hexdigest()


def fingerprint(value: object, length: int = 16) -> str:
    """Return a short name that changes whenever the JSON value does."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other processes out of the block."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def is_locked(path: Path) -> bool:
    """Return whether a live process holds the file's lock.

    Unlike a process id, this cannot go stale.
    """
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


def await_unlocked(path: Path, limit: float) -> None:
    """Wait for the lock's holder to end, for at most `limit` seconds."""
    deadline = time.monotonic() + limit
    while is_locked(path) and time.monotonic() < deadline:
        time.sleep(0.02)
