"""The files under a path: listing them, and deciding which of them another place lacks.

Both ends of a copy run this code. The receiving end trusts nothing in the other's list.
"""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import Literal, TypedDict

from llamalift.debug import suppress
from llamalift.errors import BadInput, LlamaliftError

MAX_PUSHED = 500_000
PART = ".llamalift-part"


class _EntryDetails(TypedDict, total=False):
    mode: int
    """Of a file or a folder."""
    size: int
    """Of a file."""
    time: int
    """Of a file, and of a link in a bucket. Microseconds, since Windows' disks keep no less."""
    to: str
    """Of a link."""
    problem: str
    """Why it cannot be read."""

    # What the receiving end adds to an entry that it lacks.
    offset: int
    """The bytes that a cut copy left of the file."""
    replaces: int
    """The size of the version that is there."""

    # What a file in a bucket has.
    slot: str
    pieces: int
    aside: bool
    """It is older than the bucket's own version."""
    older: list[int]
    """The time and size of the last version that was set aside."""
    urls: list[str]
    """The signed addresses of its objects."""


class FileEntry(_EntryDetails):
    """A file, a folder or a link in a copy."""

    path: str
    """From the top of the copy, and so empty for the top itself."""
    kind: Literal["file", "folder", "link"]


def expand_path(path: str) -> str:
    """Return a path of the user's in full. It starts from their home unless it is absolute."""
    return os.path.join(Path.home(), os.path.expanduser(path))


def under(top: str, name: str) -> str:
    """Return the path of the entry with this name, which for an empty name is the top."""
    return f"{top}/{name}" if name else top


def describe_entry(name: str, status: os.stat_result) -> FileEntry:
    """Return the entry of a file or a folder."""
    mode = status.st_mode & 0o777
    if stat.S_ISDIR(status.st_mode):
        return {"path": name, "kind": "folder", "mode": mode}
    time = status.st_mtime_ns // 1000
    return {"path": name, "kind": "file", "mode": mode, "size": status.st_size, "time": time}


def scan_to_push(top: str, exclude: Sequence[str] = ()) -> list[FileEntry]:
    """Return what `scan` does, or raise as soon as that is more than a push may hold."""
    entries = scan(top, exclude, stop_after=MAX_PUSHED + 1)
    if len(entries) > MAX_PUSHED + 1:
        raise BadInput(
            f"{top} holds more than {MAX_PUSHED:,} files and folders, which is the most that one "
            "push copies.",
            remedy="Push its parts one by one, or pack it into an archive.",
        )
    return entries


def scan(top: str, exclude: Sequence[str] = (), stop_after: int | None = None) -> list[FileEntry]:
    """Return what lies at `top`, parents first. Sockets and devices are left out."""
    status = _read_status(top, follow=True)
    if status and stat.S_ISDIR(status.st_mode):
        return [describe_entry("", status), *islice(_walk(top, "", exclude), stop_after)]
    if status and stat.S_ISREG(status.st_mode):
        return [describe_entry("", status)]
    return []


def _walk(top: str, folder: str, exclude: Sequence[str]) -> Iterator[FileEntry]:
    for child in sorted(os.scandir(under(top, folder)), key=lambda child: child.name):
        name = f"{folder}/{child.name}".lstrip("/")
        if child.name.endswith(PART) or any(
            fnmatchcase(each, pattern.strip("/"))
            for pattern in exclude
            for each in (name, child.name)
        ):
            continue
        # A running job may delete what was listed a moment ago.
        with suppress(FileNotFoundError):
            if child.is_symlink():
                yield {"path": name, "kind": "link", "to": os.readlink(child.path)}
            elif child.is_dir() and not os.access(child.path, os.R_OK | os.X_OK):
                if child.name != "lost+found":
                    yield {**describe_entry(name, child.stat()), "problem": "Permission denied"}
            elif child.is_dir():
                yield describe_entry(name, child.stat())
                yield from _walk(top, name, exclude)
            elif child.is_file():
                yield describe_entry(name, child.stat())


def require_inside(entry: FileEntry) -> None:
    """Raise if writing the entry could touch anything outside the top."""
    name = entry["path"]
    if name:
        is_inside = "\0" not in name and {"", ".", ".."}.isdisjoint(name.split("/"))
    else:
        is_inside = entry["kind"] != "link"
    if not is_inside:
        raise LlamaliftError(f"The name {name!r} leads out of its folder, so the copy was refused.")


def leads_out(entry: FileEntry) -> bool:
    """Return whether the entry is a link that may lead out of the top.

    A `..` after a name counts too, since that name could be another link.
    """
    if entry["kind"] != "link":
        return False
    steps = [step for step in entry["to"].split("/") if step not in ("", ".")]
    ups = steps.count("..")
    too_far = ups > entry["path"].count("/") or ".." in steps[ups:]
    return too_far or entry["to"].startswith("/")


def part_of(path: str, entry: FileEntry) -> str:
    """Return where a file grows until it is whole. Another version of it gets another name."""
    return f"{part_stem_of(path)}{int(entry['size']):x}-{int(entry['time']):x}{PART}"


def part_stem_of(path: str) -> str:
    """Return how the parts of all of a file's versions begin."""
    folder, _, name = path.rpartition("/")
    return f"{folder}/.{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}-"


def select_lacking(
    top: str, entries: Iterable[FileEntry], *, overwrite: bool = True
) -> list[FileEntry]:
    """Return the entries that `top` has not got as they are, with `offset` and `replaces`."""
    wanted: list[FileEntry] = []
    new_folders = set()
    for entry in entries:
        require_inside(entry)
        name = entry["path"]
        path = under(top, name)
        # A link may stand in a new folder's place, and what that leads to is no part of the copy.
        in_new_folder = bool(name) and name.rpartition("/")[0] in new_folders
        status = None if in_new_folder else _read_status(path, follow=not name)
        if status and (not overwrite or _is_same(entry, path, status)):
            continue
        lacking: FileEntry = {**entry, "offset": 0}
        if entry["kind"] == "folder":
            new_folders.add(name)
        elif entry["kind"] == "file" and not in_new_folder:
            if part := _read_status(part_of(path, entry), follow=False):
                lacking["offset"] = min(part.st_size, entry["size"])
            if status:
                lacking["replaces"] = status.st_size
        wanted.append(lacking)
    return wanted


def count_bytes(entries: Iterable[FileEntry]) -> int:
    """Return the bytes that have yet to move."""
    return sum(entry.get("size", 0) - entry.get("offset", 0) for entry in entries)


def count_files(entries: Iterable[FileEntry]) -> int:
    """Return how many are files, and not folders or links."""
    return sum(entry["kind"] == "file" for entry in entries)


def _read_status(path: str, *, follow: bool) -> os.stat_result | None:
    try:
        return os.stat(path, follow_symlinks=follow)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _is_same(entry: FileEntry, path: str, status: os.stat_result) -> bool:
    if "problem" in entry:
        return False
    if stat.S_ISLNK(status.st_mode):
        return entry.get("to") == os.readlink(path)
    found = describe_entry(entry["path"], status)
    if found["kind"] == "file" and (found["mode"] ^ entry.get("mode", 0)) & stat.S_IXUSR:
        return False
    return all(found.get(key) == entry.get(key) for key in ("kind", "size", "time"))
