"""The files under a path: listing them, and deciding which of them another place lacks.

Both ends of a copy run this code. The receiving end trusts nothing in the other's list.
"""

import hashlib
import os
import stat
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import Any

from llamalift.debug import suppress
from llamalift.errors import BadInput, LlamaliftError

Entry = dict[str, Any]
"""`path` (empty for the top), `kind`, `mode`; a file's `size` and `time`; a link's `to`.

A folder that cannot be listed has a `problem`.
"""

MAX_PUSHED = 500_000
PART = ".llamalift-part"


def at_home(path: str) -> str:
    """A path of the user's, which starts from their home unless it is absolute."""
    return os.path.join(Path.home(), os.path.expanduser(path))


def under(top: str, name: str) -> str:
    return f"{top}/{name}" if name else top


def describe(name: str, status: os.stat_result) -> Entry:
    entry = {"path": name, "kind": "folder", "mode": status.st_mode & 0o777}
    if stat.S_ISDIR(status.st_mode):
        return entry
    # Microseconds, since Windows' disks keep no nanoseconds.
    return {**entry, "kind": "file", "size": status.st_size, "time": status.st_mtime_ns // 1000}


def scan_to_push(top: str, exclude: Sequence[str] = ()) -> list[Entry]:
    """Return what `scan` does, or raise as soon as that is more than a push may hold."""
    entries = scan(top, exclude, stop_after=MAX_PUSHED + 1)
    if len(entries) > MAX_PUSHED + 1:
        raise BadInput(
            f"{top} holds more than {MAX_PUSHED:,} files and folders, which is the most that one "
            "push copies. Push its parts one by one, or pack it into an archive."
        )
    return entries


def scan(top: str, exclude: Sequence[str] = (), stop_after: int | None = None) -> list[Entry]:
    """Parents first. Empty when there is nothing at `top`. Sockets and devices are left out."""
    try:
        status = os.stat(top)
    except (FileNotFoundError, NotADirectoryError):
        return []
    if stat.S_ISDIR(status.st_mode):
        return [describe("", status), *islice(_walk(top, "", exclude), stop_after)]
    return [describe("", status)] if stat.S_ISREG(status.st_mode) else []


def _walk(top: str, folder: str, exclude: Sequence[str]) -> Iterator[Entry]:
    for child in sorted(os.scandir(under(top, folder)), key=lambda child: child.name):
        name = f"{folder}/{child.name}".lstrip("/")
        if child.name.endswith(PART) or any(
            fnmatchcase(each, pattern.strip("/"))
            for pattern in exclude
            for each in (name, child.name)
        ):
            continue
        # A running job may delete what we have just seen.
        with suppress(FileNotFoundError):
            if child.is_symlink():
                yield {"path": name, "kind": "link", "to": os.readlink(child.path)}
            elif child.is_dir() and not os.access(child.path, os.R_OK | os.X_OK):
                if child.name != "lost+found":
                    yield {**describe(name, child.stat()), "problem": "Permission denied"}
            elif child.is_dir():
                yield describe(name, child.stat())
                yield from _walk(top, name, exclude)
            elif child.is_file():
                yield describe(name, child.stat())


def require_inside(entry: Entry) -> None:
    name = entry["path"]
    odd = "\0" in name or not {"", ".", ".."}.isdisjoint(name.split("/"))
    if odd if name else entry["kind"] == "link":
        raise LlamaliftError(f"The name {name!r} leads out of its folder, so the copy was refused.")


def leads_out(link: Entry) -> bool:
    """A `..` after a name counts too, since that name could be another link."""
    steps = [step for step in link["to"].split("/") if step not in ("", ".")]
    ups = steps.count("..")
    too_far = ups > link["path"].count("/") or ".." in steps[ups:]
    return bool(too_far or link["to"].startswith("/"))


def part_of(path: str, entry: Entry) -> str:
    """Where a file grows until it is whole. Another version of it gets another name."""
    return f"{part_stem(path)}{int(entry['size']):x}-{int(entry['time']):x}{PART}"


def part_stem(path: str) -> str:
    folder, _, name = path.rpartition("/")
    return f"{folder}/.{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}-"


def lacking(top: str, entries: list[Entry], overwrite: bool = True) -> list[Entry]:
    """Those that `top` has not got as they are. A file's `offset` is what a cut copy left of it.

    `replaces` is the size of the version that is there.
    """
    wanted: list[Entry] = []
    new_folders = set()
    for entry in entries:
        require_inside(entry)
        name, path, kind = entry["path"], under(top, entry["path"]), entry["kind"]
        # What a link in a folder's place leads to is not ours to compare with.
        unseen = bool(name) and name.rpartition("/")[0] in new_folders
        status = None if unseen else _status(path, follow=not name)
        if status and (not overwrite or ("problem" not in entry and _is_same(entry, path, status))):
            continue
        if kind == "folder":
            new_folders.add(name)
        part = kind == "file" and not unseen and _status(part_of(path, entry), follow=False)
        offset = min(part.st_size, entry["size"]) if part else 0
        replaces = {"replaces": status.st_size} if status and kind == "file" else {}
        wanted.append({**entry, **replaces, "offset": offset})
    return wanted


def _status(path: str, follow: bool) -> os.stat_result | None:
    try:
        return os.stat(path, follow_symlinks=follow)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _is_same(entry: Entry, path: str, status: os.stat_result) -> bool:
    if stat.S_ISLNK(status.st_mode):
        return bool(entry.get("to") == os.readlink(path))
    found = describe(entry["path"], status)
    runnable = found["kind"] == "folder" or found["mode"] & 0o100 == entry.get("mode", 0) & 0o100
    return runnable and all(found.get(key) == entry.get(key) for key in ("kind", "size", "time"))


def bytes_in(entries: list[Entry]) -> int:
    return sum(entry.get("size", 0) - entry.get("offset", 0) for entry in entries)
