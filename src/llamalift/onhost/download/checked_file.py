"""Checked files. A file gets its name only once its size and SHA-256 are right.

Until then it is NAME.part. NAME.verified remembers the check, so that it is not repeated. While
NAME.part has gaps, NAME.whole says how much of it has none.
"""

import hashlib
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypedDict

from llamalift.files import CHUNK, read_json, write_whole
from llamalift.onhost.runtime.calls import call
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.system.shared_files import free_bytes, lock_path


class HostFile(TypedDict):
    """A file that belongs on the host."""

    path: str
    """From the stack's folder."""
    size: int
    sha256: str


class FileSurvey(TypedDict):
    """What the host lacks of some files, and the room that it has for them."""

    missing: dict[str, int]
    """The paths of those that are not whole, each with the bytes that it has so far."""
    free: int


class ChecksumMismatch(HostError):
    """The source does not hold the expected file, by its size or its SHA-256."""


class CorruptFile(ChecksumMismatch):
    """A mismatch that a second download, without what an earlier run left, may not have."""


class CheckedFile:
    """A file on its way to `path`. With no `sha256` any content will do, and its own is noted."""

    def __init__(self, path: Path, size: int | None, sha256: str | None) -> None:
        self.path = path
        self.size = size
        self.sha256 = sha256
        self.part = path.with_name(f"{path.name}.part")
        self._mark = _mark_of(path)
        self._whole = path.with_name(f"{path.name}.whole")
        self._hash = hashlib.sha256()
        self._hashed = 0

    @classmethod
    def under(cls, root: Path, file: HostFile) -> "CheckedFile":
        """Return that file in the stack's folder."""
        return cls(root / file["path"], file["size"], file["sha256"])

    def is_whole(self) -> bool:
        """Return whether the file was checked, and has not changed since."""
        return self.path.is_file() and read_json(self._mark) == self._identity()

    def received(self) -> int:
        """Return how many bytes the part has from its start, without a gap."""
        size = self.part.stat().st_size if self.part.exists() else 0
        if self._whole.exists():
            return min(size, int(read_json(self._whole).get("bytes", 0)))
        return size

    @contextmanager
    def open_with_gaps(self) -> Iterator[int]:
        """Give a descriptor to write anywhere with. Call `close_gaps` before the block ends."""
        self.note_whole(self.received())
        descriptor = os.open(self.part, os.O_WRONLY | os.O_CREAT, 0o644)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def note_whole(self, size: int) -> None:
        """Note that the part has no gap in its first `size` bytes."""
        write_whole(self._whole, json.dumps({"bytes": size}))

    def close_gaps(self, size: int) -> None:
        """Keep the first `size` bytes. This also works on a full disk."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.part.open("ab") as file:
            file.truncate(size)
        self._whole.unlink(missing_ok=True)

    def hash_up_to(self, end: int) -> None:
        """Hash the part from where that last stopped up to `end`."""
        with self.part.open("rb", buffering=0) as file:
            file.seek(self._hashed)
            while chunk := file.read(max(0, min(CHUNK, end - self._hashed))):
                self._add(chunk)

    def append(self, chunks: Iterable[bytes]) -> None:
        """Add bytes to the part, and stop once it is larger than it should be."""
        self.close_gaps(self.received())
        self.hash_up_to(self.received())
        with self.part.open("ab") as file:
            for chunk in chunks:
                file.write(chunk)
                self._add(chunk)
                if self.size is not None and self._hashed > self.size:
                    break

    def discard(self) -> None:
        """Delete the part, to begin anew."""
        self.part.unlink(missing_ok=True)
        self._hash = hashlib.sha256()
        self._hashed = 0

    def finish(self) -> None:
        """Give the part its name if it is the expected file, or else delete it and raise."""
        self.append(())
        size = self._hashed
        found = self._hash.hexdigest()
        self.sha256 = self.sha256 or found
        if self.size not in (None, size) or found != self.sha256:
            self.discard()
            expected = f"{self.size:,} bytes with " if self.size else ""
            raise CorruptFile(
                f"{self.path.name} is not the expected file: got {size:,} bytes with SHA-256 "
                f"{found}, expected {expected}{self.sha256}. It was discarded.",
                remedy="Check the source and its checksum.",
            )
        with self.part.open("rb") as file:
            os.fsync(file.fileno())
        os.replace(self.part, self.path)
        self.mark_verified()

    def mark_verified(self) -> None:
        """Remember that the file, as it is now, has the expected SHA-256."""
        write_whole(self._mark, json.dumps(self._identity()))

    def _add(self, chunk: bytes) -> None:
        self._hash.update(chunk)
        self._hashed += len(chunk)

    def _identity(self) -> dict[str, object]:
        status = self.path.stat()
        return {"sha256": self.sha256, "size": status.st_size, "changed": status.st_mtime_ns}


def was_verified(path: Path) -> bool:
    """Return whether a file came as a checked one."""
    return _mark_of(path).exists()


def read_verified_sha256(path: Path) -> str:
    """Return the SHA-256 that a checked file was found to have."""
    return str(read_json(_mark_of(path))["sha256"])


@call
def survey_files(root: Path, files: Sequence[HostFile]) -> FileSurvey:
    """Return which of the files are not whole, and the free space."""
    checked = {file["path"]: CheckedFile.under(root, file) for file in files}
    return {
        "missing": {name: file.received() for name, file in checked.items() if not file.is_whole()},
        "free": free_bytes(root),
    }


@call(counts_as_use=True)
def receive_file(root: Path, file: HostFile, offset: int) -> None:
    """Take a file's bytes from standard input, starting at `offset`."""
    checked = CheckedFile.under(root, file)
    chunks = iter(lambda: sys.stdin.buffer.read(CHUNK), b"")
    with lock_path(root, checked.path):
        if checked.is_whole():
            return
        checked.close_gaps(offset)
        checked.append(chunks)
        if checked.received() < file["size"]:
            raise HostError(
                f"The upload of {checked.path.name} was cut.", remedy="The next run resumes it."
            )
        checked.finish()


@call
def link_file(root: Path, file: HostFile, target: str) -> None:
    """Use a file of the host's own, which the caller has hashed, where it lies."""
    checked = CheckedFile.under(root, file)
    checked.path.parent.mkdir(parents=True, exist_ok=True)
    with lock_path(root, checked.path):
        if checked.is_whole():
            return
        checked.path.unlink(missing_ok=True)
        checked.path.symlink_to(target)
        checked.mark_verified()


def _mark_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.verified")
