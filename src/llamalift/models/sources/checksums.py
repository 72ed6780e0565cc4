"""Checksums of files on the user's computer, remembered until the file changes."""

import hashlib
import json
from pathlib import Path

from llamalift.files import fingerprint, read_chunks, read_json, write_whole
from llamalift.folders import cache_folder
from llamalift.values.progress import Progress, Report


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
