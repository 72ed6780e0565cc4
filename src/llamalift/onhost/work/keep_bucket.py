"""Kept folders in a bucket, through signed addresses alone.

Each file is an object under files/, so any S3 tool can fetch it. One too large for a single
request lies in pieces, in whichever of two slots the manifest does not name. The manifest has
what objects lack (times, modes, links), and names a file only once it is whole. A file that is
older than the bucket's goes under older/, so that neither is lost.
"""

import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from functools import partial
from typing import IO, TypedDict, TypeVar
from urllib.parse import quote

from llamalift.debug import log_swallowed, suppress
from llamalift.errors import LlamaliftError
from llamalift.files import CHUNK
from llamalift.onhost.download import http
from llamalift.onhost.download.upload import SignedForm, post_object
from llamalift.onhost.work import file_list
from llamalift.onhost.work.file_list import FileEntry
from llamalift.onhost.work.file_stream import read_file, require_at_rest
from llamalift.onhost.work.file_writer import FileWriter, UnreadableFile

T = TypeVar("T")
Folders = dict[str, dict[str, FileEntry]]
"""The entries of each kept folder, by their paths."""
OnProgress = Callable[[str, int, int], None]
"""Takes a file's name, the bytes that have moved, and those of the whole copy."""

MANIFEST = "manifest.json"
PIECE_BYTES = 4 << 30
_AT_ONCE = 8
# A stop does not wait for a long copy, so the manifest takes in what has arrived meanwhile.
_MANIFEST_SECONDS = 10


class BucketAccess(SignedForm):
    """All that a host may do in the bucket: write under one prefix, and read the manifest."""

    manifest_url: str


class _SetAside(TypedDict, total=False):
    older: list[str]
    """What did not replace a newer version in the bucket."""


class SavedFolders(_SetAside):
    """What a copy to the bucket did."""

    files: int
    bytes: int
    unchanged: int
    missing: list[str]
    """The folders that the host lacks."""
    skipped: list[str]
    """Links that lead out of their folder."""


def read_manifest(content: bytes) -> Folders:
    """Return the entries in a manifest, or raise if it is damaged or of a later format."""
    try:
        manifest = json.loads(content)
        if manifest["format"] > 1:
            raise LlamaliftError(
                "A newer llamalift wrote the kept folders.", remedy="Upgrade this one."
            )
        return dict(manifest["folders"])
    except (ValueError, KeyError, TypeError):
        raise LlamaliftError(
            f"The bucket's {MANIFEST} of the kept folders is damaged.",
            remedy="Delete it; the files stay.",
        ) from None


def keys_of(folder: str, entry: FileEntry) -> list[str]:
    """Return the keys of a file's objects, in order, from the stack's prefix."""
    name = quote(os.fsencode(file_list.under(folder.lstrip("/"), entry["path"])), safe="/ +=,@()")
    if entry.get("aside"):
        stem = f"older/{entry['time']}/{name}"
        return [f"{stem}.{n}" for n in range(entry["pieces"])] if "pieces" in entry else [stem]
    if "slot" not in entry:
        return [f"files/{name}"]
    return [f"pieces/{name}/{entry['slot']}-{n}" for n in range(entry["pieces"])]


def _retry(transfer: Callable[[], T], name: str) -> T:
    """Return what a transfer does, with errors that speak of the bucket."""

    def attempt() -> T:
        with http.breaks_as_cuts():
            return transfer()

    def give_up(cut: http.Cut) -> LlamaliftError:
        return LlamaliftError(f"Cannot transfer {name} with the bucket: {cut}.")

    try:
        return http.retry(attempt, give_up)
    except http.HttpRefused as refusal:
        raise LlamaliftError(
            f"The bucket answered HTTP {refusal.status} for {name}.",
            remedy="Check that your AWS credentials have not expired, and may read and write "
            "there.",
        ) from None


@dataclass
class _Copy:
    """One copy of the kept folders: what it finds on the host, and what it adds to the manifest."""

    manifest: Folders
    updates: Folders = field(default_factory=dict)
    changed: list[tuple[str, FileEntry]] = field(default_factory=list)
    unchanged: int = 0
    missing: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    older: list[str] = field(default_factory=list)
    """What is older on the host than in the bucket."""
    problems: list[str] = field(default_factory=list)

    def compare(self, folder: str) -> None:
        """Find what differs between a folder on the host and the manifest."""
        entries = file_list.scan(file_list.expand_path(folder))
        known = self.manifest.setdefault(folder, {})
        if not entries:
            self.missing.append(folder)
        for entry in entries:
            name = file_list.under(folder, entry["path"])
            earlier = known.get(entry["path"])
            if "problem" in entry:
                self.problems.append(f"{name} ({entry['problem']})")
            elif file_list.leads_out(entry):
                self.skipped.append(entry["path"])
            elif earlier and entry.items() <= earlier.items():
                if entry["kind"] == "file":
                    self.unchanged += 1
            elif entry["kind"] != "file":
                with suppress(FileNotFoundError):
                    self._take_link_or_folder(folder, entry, earlier)
            elif earlier and earlier.get("older") == [entry["time"], entry["size"]]:
                self.older.append(name)
            else:
                self.changed.append((folder, entry))

    def take(self, folder: str, entry: FileEntry) -> None:
        """Note something that the bucket now holds."""
        if entry.get("aside"):
            self.older.append(file_list.under(folder, entry["path"]))
            newer = self.manifest[folder][entry["path"]]
            entry = {**newer, "older": [entry["time"], entry["size"]]}
        self.manifest[folder][entry["path"]] = entry
        self.updates.setdefault(folder, {})[entry["path"]] = entry

    def merge(self, stored: Folders) -> None:
        """Take in the bucket's manifest as it is now, but for what this copy has written since."""
        for folder, entries in stored.items():
            self.manifest.setdefault(folder, {}).update({**entries, **self.updates.get(folder, {})})
        self.updates = {}

    def _take_link_or_folder(
        self, folder: str, entry: FileEntry, earlier: FileEntry | None
    ) -> None:
        name = file_list.under(folder, entry["path"])
        made = os.lstat(file_list.expand_path(name)).st_mtime_ns // 1000
        if _is_older(made, earlier):
            self.older.append(name)
        else:
            self.take(folder, {**entry, "time": made} if entry["kind"] == "link" else entry)


def save_folders(
    access: BucketAccess, folders: Sequence[str], on_progress: OnProgress
) -> SavedFolders:
    """Copy what has changed. A file never replaces a newer one, and goes to older/ instead."""
    copy = _Copy(_download_manifest(access))
    for folder in folders:
        copy.compare(folder)
    done = _upload_changed(access, copy, on_progress)
    if copy.updates:
        _upload_manifest(access, copy)
    if copy.problems:
        raise UnreadableFile(f"Cannot read {', '.join(copy.problems[:5])}. All else was copied.")
    saved: SavedFolders = {
        "files": len(copy.changed),
        "bytes": done,
        "unchanged": copy.unchanged,
        "missing": copy.missing,
        "skipped": copy.skipped,
    }
    if copy.older:
        saved["older"] = sorted(copy.older)
    return saved


def fetch_entries(
    top: str,
    entries: Sequence[FileEntry],
    stall: float,
    on_progress: OnProgress,
    *,
    durable: bool = False,
) -> None:
    """Write the entries under `top`. Each file comes with the signed `urls` of its objects."""
    writer = FileWriter(top, durable=durable)

    def read_objects(entry: FileEntry) -> Iterator[bytes]:
        for url in entry["urls"]:
            with http.request(http.WebFile(url, entry["path"], stall)) as response:
                yield from iter(partial(response.read, CHUNK), b"")
                if response.length:
                    raise http.Cut("the connection was cut")

    def download(entry: FileEntry) -> FileEntry:
        name = file_list.under(os.path.basename(top), entry["path"])
        _retry(lambda: writer.write_entry({**entry, "offset": 0}, read_objects(entry)), name)
        return entry

    for entry in entries:
        if entry["kind"] in ("folder", "link") and not file_list.leads_out(entry):
            writer.write_entry(entry)
    total = file_list.count_bytes(entries)
    done = 0
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        for entry in pool.map(download, [entry for entry in entries if entry["kind"] == "file"]):
            done += entry["size"]
            on_progress(entry["path"], done, total)


def _is_older(changed_at: int, earlier: FileEntry | None) -> bool:
    return earlier is not None and changed_at < earlier.get("time", changed_at)


def _download_manifest(access: BucketAccess) -> Folders:
    source = http.WebFile(access["manifest_url"], MANIFEST, access["stall"])

    def download() -> Folders:
        try:
            with http.request(source) as response:
                return read_manifest(response.read())
        except http.HttpRefused as refusal:
            if refusal.status == 404:
                return {}
            raise

    return _retry(download, MANIFEST)


def _upload_manifest(access: BucketAccess, copy: _Copy) -> None:
    # Another machine of a stack with this name may have written it meanwhile.
    copy.merge(_download_manifest(access))
    content = json.dumps({"format": 1, "folders": copy.manifest}).encode()
    _retry(lambda: post_object(access, MANIFEST, len(content), [content]), MANIFEST)


def _upload_changed(access: BucketAccess, copy: _Copy, on_progress: OnProgress) -> int:
    """Upload the changed files, the smallest first, and return their bytes."""
    total = file_list.count_bytes(entry for _, entry in copy.changed)
    done = 0
    saved_at = time.monotonic()
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        uploads = {
            pool.submit(_upload_file, access, folder, entry["path"], copy.manifest[folder]): folder
            for folder, entry in sorted(copy.changed, key=lambda each: each[1]["size"])
        }
        try:
            for upload in as_completed(uploads):
                try:
                    stored = upload.result()
                except UnreadableFile as error:
                    copy.problems.append(str(error))
                    continue
                if stored:
                    copy.take(uploads[upload], stored)
                    done += stored["size"]
                    on_progress(file_list.under(uploads[upload], stored["path"]), done, total)
                if time.monotonic() - saved_at > _MANIFEST_SECONDS:
                    _upload_manifest(access, copy)
                    saved_at = time.monotonic()
        finally:
            pool.shutdown(cancel_futures=True)
    return done


def _upload_file(
    access: BucketAccess, folder: str, path: str, known: dict[str, FileEntry]
) -> FileEntry | None:
    """Upload a file as it is by now, and return its entry, or None if it is gone."""
    name = file_list.under(folder, path)
    earlier = known.get(path)
    try:
        with open(file_list.expand_path(name), "rb", buffering=0) as file:
            entry = file_list.describe_entry(path, os.fstat(file.fileno()))
            require_at_rest(file, entry, earlier.get("size", 0) if earlier else 0)
            if _is_older(entry["time"], earlier):
                entry["aside"] = True
            if entry["size"] > PIECE_BYTES:
                entry["slot"] = "b" if earlier and earlier.get("slot") == "a" else "a"
                entry["pieces"] = (entry["size"] + PIECE_BYTES - 1) // PIECE_BYTES
            for number, key in enumerate(keys_of(folder, entry)):
                _retry(partial(_post_piece, access, key, file, entry, number), name)
    except FileNotFoundError as error:
        log_swallowed(error)
        return None
    except (UnreadableFile, OSError) as error:
        raise UnreadableFile(f"{name} ({getattr(error, 'strerror', error)})") from None
    return entry


def _post_piece(
    access: BucketAccess, key: str, file: IO[bytes], entry: FileEntry, number: int
) -> None:
    start = number * PIECE_BYTES
    count = min(PIECE_BYTES, entry["size"] - start)
    post_object(access, key, count, read_file(file, entry, start, count))
