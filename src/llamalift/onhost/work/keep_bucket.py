"""Kept folders in a bucket, through signed addresses alone.

Each file is an object under files/, so any S3 tool can fetch it. One too large for a single
request lies in pieces, in whichever of two slots the manifest does not name. The manifest has
what objects lack (times, modes, links), and names a file only once it is whole. A file that is
older than the bucket's goes under older/, so that neither is lost.
"""

import json
import os
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any, TypeVar
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.files import CHUNK
from llamalift.onhost.download import http
from llamalift.onhost.work import file_list
from llamalift.onhost.work.file_list import Entry
from llamalift.onhost.work.file_stream import read_file, require_at_rest
from llamalift.onhost.work.file_writer import Spoiled, Target

T = TypeVar("T")
Folders = dict[str, dict[str, Entry]]
"""The entries of each kept folder, by their paths."""
OnProgress = Callable[[str, int, int], None]

MANIFEST = "manifest.json"
PIECE_BYTES = 4 << 30
_AT_ONCE = 8
# A stop does not wait for a long copy, so the manifest takes in what has arrived meanwhile.
_MANIFEST_SECONDS = 10


def read_manifest(content: bytes) -> Folders:
    try:
        manifest = json.loads(content)
        if manifest["format"] > 1:
            raise LlamaliftError("A newer llamalift wrote the kept folders. Upgrade this one.")
        return dict(manifest["folders"])
    except (ValueError, KeyError, TypeError):
        raise LlamaliftError(
            f"The bucket's {MANIFEST} of the kept folders is damaged. Delete it; the files stay."
        ) from None


def keys_of(folder: str, entry: Entry) -> list[str]:
    name = quote(os.fsencode(file_list.under(folder.lstrip("/"), entry["path"])), safe="/ +=,@()")
    if entry.get("aside"):
        stem = f"older/{entry['time']}/{name}"
        return [f"{stem}.{n}" for n in range(entry["pieces"])] if "pieces" in entry else [stem]
    if "slot" not in entry:
        return [f"files/{name}"]
    return [f"pieces/{name}/{entry['slot']}-{n}" for n in range(entry["pieces"])]


def _persist(work: Callable[[], T], name: str) -> T:
    failures = 0
    while True:
        try:
            return work()
        except http.Refused as refusal:
            raise LlamaliftError(
                f"The bucket answered HTTP {refusal.status} for {name}. Check that your AWS "
                "credentials have not expired, and may read and write there."
            ) from None
        except (http.Cut, *http.BROKEN) as error:
            cut = error if isinstance(error, http.Cut) else http.Cut(error)
            if (failures := failures + 1) >= http.TRIES_WITHOUT_PROGRESS:
                raise LlamaliftError(f"Cannot transfer {name} with the bucket: {cut}.") from None
            time.sleep(cut.pause(failures))


@dataclass
class _Copy:
    """One copy of the kept folders: what it finds on the host, and what it adds to the manifest."""

    manifest: Folders
    updates: Folders = field(default_factory=dict)
    changed: list[tuple[str, Entry]] = field(default_factory=list)
    unchanged: int = 0
    missing: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    older: list[str] = field(default_factory=list)
    """What is older on the host than in the bucket."""
    problems: list[str] = field(default_factory=list)

    def compare(self, folder: str) -> None:
        """Find what differs between a folder on the host and the manifest."""
        entries, known = (
            file_list.scan(file_list.at_home(folder)),
            self.manifest.setdefault(folder, {}),
        )
        if not entries:
            self.missing.append(folder)
        for entry in entries:
            name, earlier = file_list.under(folder, entry["path"]), known.get(entry["path"], {})
            if "problem" in entry:
                self.problems.append(f"{name} ({entry['problem']})")
            elif entry["kind"] == "link" and file_list.leads_out(entry):
                self.skipped.append(entry["path"])
            elif entry.items() <= earlier.items():
                self.unchanged += entry["kind"] == "file"
            elif entry["kind"] != "file":
                with suppress(FileNotFoundError):
                    self._take_link_or_folder(folder, entry, earlier)
            elif earlier.get("older") == [entry["time"], entry["size"]]:
                self.older.append(name)
            else:
                self.changed.append((folder, entry))

    def take(self, folder: str, entry: Entry) -> None:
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

    def _take_link_or_folder(self, folder: str, entry: Entry, earlier: Entry) -> None:
        name = file_list.under(folder, entry["path"])
        made = os.lstat(file_list.at_home(name)).st_mtime_ns // 1000
        if made < earlier.get("time", made):
            self.older.append(name)
        else:
            self.take(folder, {**entry, "time": made} if entry["kind"] == "link" else entry)


@dataclass
class Shelf:
    url: str
    fields: dict[str, str]
    """A signed form, which may write any key under `prefix` and no other."""
    prefix: str
    manifest_url: str
    stall: float

    def save(self, folders: list[str], on_progress: OnProgress) -> dict[str, Any]:
        """Copy what has changed. A file never replaces a newer one, and goes to older/ instead.

        Returns what was copied, the folders that the host lacks, and links that lead out.
        """
        copy = _Copy(_persist(self._manifest, MANIFEST))
        for folder in folders:
            copy.compare(folder)
        total, done = file_list.bytes_in([entry for _, entry in copy.changed]), 0
        saved_at = time.monotonic()
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            uploads = {
                pool.submit(self._upload, folder, entry["path"], copy.manifest[folder]): folder
                for folder, entry in sorted(copy.changed, key=lambda each: each[1]["size"])
            }
            try:
                for upload in as_completed(uploads):
                    try:
                        stored = upload.result()
                    except Spoiled as error:
                        copy.problems.append(str(error))
                        continue
                    if stored:
                        copy.take(uploads[upload], stored)
                        done += stored["size"]
                        on_progress(file_list.under(uploads[upload], stored["path"]), done, total)
                    if time.monotonic() - saved_at > _MANIFEST_SECONDS:
                        saved_at = self._write_manifest(copy)
            finally:
                pool.shutdown(cancel_futures=True)
        if copy.updates:
            self._write_manifest(copy)
        if copy.problems:
            raise Spoiled(f"Cannot read {', '.join(copy.problems[:5])}. All else was copied.")
        counts = {"files": len(copy.changed), "bytes": done, "unchanged": copy.unchanged}
        older = {"older": sorted(copy.older)} if copy.older else {}
        return {**counts, "missing": copy.missing, "skipped": copy.skipped, **older}

    def _manifest(self) -> Folders:
        try:
            with http.request(self.manifest_url, MANIFEST, self.stall) as response:
                return read_manifest(response.read())
        except http.Refused as refusal:
            if refusal.status == 404:
                return {}
            raise

    def _write_manifest(self, copy: _Copy) -> float:
        # Another machine of a stack with this name may have written it meanwhile.
        copy.merge(_persist(self._manifest, MANIFEST))
        content = json.dumps({"format": 1, "folders": copy.manifest}).encode()
        _persist(partial(self._post, MANIFEST, len(content), lambda: [content]), MANIFEST)
        return time.monotonic()

    def _upload(self, folder: str, path: str, known: dict[str, Entry]) -> Entry | None:
        name, earlier = file_list.under(folder, path), known.get(path)
        try:
            with open(file_list.at_home(name), "rb", buffering=0) as file:
                entry = file_list.describe(path, os.fstat(file.fileno()))
                require_at_rest(file, entry, (earlier or {}).get("size", 0))
                if earlier and entry["time"] < earlier.get("time", entry["time"]):
                    entry["aside"] = True
                if entry["size"] > PIECE_BYTES:
                    entry["slot"] = "b" if earlier and earlier.get("slot") == "a" else "a"
                    entry["pieces"] = -(-entry["size"] // PIECE_BYTES)
                for number, key in enumerate(keys_of(folder, entry)):
                    start = number * PIECE_BYTES
                    count = min(PIECE_BYTES, entry["size"] - start)
                    body = partial(read_file, file, entry, start, count)
                    _persist(partial(self._post, key, count, body), name)
        except FileNotFoundError:
            return None
        except (Spoiled, OSError) as error:
            raise Spoiled(f"{name} ({getattr(error, 'strerror', error)})") from None
        return entry

    def _post(self, key: str, size: int, body: Callable[[], Iterable[bytes]]) -> None:
        """S3 drops a request that ends early, and keeps the object that it had."""
        boundary = secrets.token_hex(16)
        opening = f"--{boundary}\r\nContent-Disposition: form-data; name="
        fields = {**self.fields, "key": f"{self.prefix}{key}"}
        head = "".join(f'{opening}"{name}"\r\n\r\n{value}\r\n' for name, value in fields.items())
        start = f'{head}{opening}"file"; filename="file"\r\n\r\n'.encode()
        end = f"\r\n--{boundary}--\r\n".encode()
        headers = {
            "Content-Type": f"multipart/form-data; boundary={boundary}",
            "Content-Length": str(len(start) + size + len(end)),
        }
        request = Request(self.url, chain([start], body(), [end]), headers)
        try:
            http.opener().open(request, timeout=self.stall).close()
        except HTTPError as error:
            error.close()
            if error.code < 500 and error.code not in (408, 429):
                raise http.Refused(self.url, key, error.code) from None
            raise


def fetch(
    top: str, entries: list[Entry], stall: float, on_progress: OnProgress, durable: bool = False
) -> None:
    """Each file comes with the signed `urls` of its objects."""
    target, total, done = Target(top, durable), file_list.bytes_in(entries), 0

    def body(entry: Entry) -> Iterator[bytes]:
        for url in entry["urls"]:
            with http.request(url, entry["path"], stall) as response:
                yield from iter(partial(response.read, CHUNK), b"")
                if response.length:
                    raise http.Cut("the connection was cut")

    def download(entry: Entry) -> Entry:
        name = file_list.under(os.path.basename(top), entry["path"])
        _persist(lambda: target.place({**entry, "offset": 0}, body(entry)), name)
        return entry

    for entry in entries:
        if entry["kind"] == "folder" or (
            entry["kind"] == "link" and not file_list.leads_out(entry)
        ):
            target.place(entry)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        for entry in pool.map(download, [entry for entry in entries if entry["kind"] == "file"]):
            done += entry["size"]
            on_progress(entry["path"], done, total)
