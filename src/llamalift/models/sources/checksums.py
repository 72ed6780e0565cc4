"""Files on the user's computer, and their checksums, which are remembered until they change."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from llamalift.files import fingerprint, read_chunks, read_json, write_whole
from llamalift.folders import cache_folder
from llamalift.values.lock import LockedModel, ModelFile
from llamalift.values.progress import Progress, Report

_QUICK_TO_HASH = 256 << 20


def read_file(path: Path, offset: int, length: int) -> bytes:
    """Return up to `length` bytes of a file, from `offset` on."""
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(length)


def lock_files(
    paths: Mapping[str, Path], locked: LockedModel | None, report: Report, *, is_preview: bool
) -> tuple[ModelFile, ...]:
    """Return the files under their names, with their sizes and checksums.

    A preview hashes large files only to tell whether those of the locked sizes have changed.
    """
    sizes = [path.stat().st_size for path in paths.values()]
    alike = locked is not None and sizes == [file.size for file in locked.files]
    may_read = not is_preview or alike or sum(sizes) < _QUICK_TO_HASH
    return tuple(
        ModelFile(path=name, size=size, sha256=sha256_of(path, report, may_read=may_read))
        for (name, path), size in zip(paths.items(), sizes, strict=True)
    )


def sha256_of(path: Path, report: Report, *, may_read: bool = True) -> str:
    """Return a file's checksum. Without `may_read`, one that is not remembered is empty."""
    status = path.stat()
    identity = {"format": 1, "size": status.st_size, "changed": status.st_mtime_ns}
    note = cache_folder() / "checksums" / f"{fingerprint(str(path.resolve()))}.json"
    known = read_json(note)
    if (digest := known.pop("sha256", None)) and known == identity:
        return str(digest)
    if not may_read:
        return ""
    hasher = hashlib.sha256()
    done = 0
    for chunk in read_chunks(path):
        hasher.update(chunk)
        done += len(chunk)
        report(Progress(f"hashing {path.name}", done, status.st_size))
    write_whole(note, json.dumps({**identity, "sha256": hasher.hexdigest()}))
    return hasher.hexdigest()
