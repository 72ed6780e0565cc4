"""Kept folders in a bucket, through signed addresses alone.

Each file is an object under files/, so any S3 tool can fetch it. One too large for a single
request lies in pieces, in whichever of two slots the manifest does not name. The manifest has
what objects lack (times, modes, links), and names a file only once it is whole.
"""

import json
import os
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, TypeVar
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request

from llamalift.errors import LlamaliftError
from llamalift.files import CHUNK
from llamalift.onhost import tree, web
from llamalift.onhost.placing import Spoiled, Target
from llamalift.onhost.stream import read_file, require_at_rest
from llamalift.onhost.tree import Entry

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
    name = quote(os.fsencode(tree.under(folder.lstrip("/"), entry["path"])), safe="/ +=,@()")
    if "slot" not in entry:
        return [f"files/{name}"]
    return [f"pieces/{name}/{entry['slot']}-{n}" for n in range(entry["pieces"])]


def _persist(work: Callable[[], T], name: str) -> T:
    failures = 0
    while True:
        try:
            return work()
        except web.Refused as refusal:
            raise LlamaliftError(
                f"The bucket answered HTTP {refusal.status} for {name}. Check that your AWS "
                "credentials have not expired, and may read and write there."
            ) from None
        except (web.Cut, *web.BROKEN) as error:
            cut = error if isinstance(error, web.Cut) else web.Cut(error)
            if (failures := failures + 1) >= web.TRIES_WITHOUT_PROGRESS:
                raise LlamaliftError(f"Cannot transfer {name} with the bucket: {cut}.") from None
            time.sleep(cut.pause(failures))


@dataclass
class Shelf:
    url: str
    fields: dict[str, str]
    """A signed form, which may write any key under `prefix` and no other."""
    prefix: str
    manifest_url: str
    stall: float

    def save(self, folders: list[str], on_progress: OnProgress) -> dict[str, Any]:
        """Returns what was copied, the folders that the host lacks, and links that lead out."""
        manifest = _persist(self._manifest, MANIFEST)
        before, changed, missing, unchanged = json.dumps(manifest), [], [], 0
        problems: list[str] = []
        skipped: list[str] = []
        for folder in folders:
            entries, known = tree.scan(tree.at_home(folder)), manifest.setdefault(folder, {})
            missing += [] if entries else [folder]
            for entry in entries:
                if "problem" in entry:
                    problems.append(f"{tree.under(folder, entry['path'])} ({entry['problem']})")
                elif entry["kind"] == "link" and tree.leads_out(entry):
                    skipped.append(entry["path"])
                elif entry["kind"] != "file":
                    known[entry["path"]] = entry
                elif entry.items() <= known.get(entry["path"], {}).items():
                    unchanged += 1
                else:
                    changed.append((folder, entry))
        total, done = tree.bytes_in([entry for _, entry in changed]), 0
        saved_at = time.monotonic()
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            uploads = {
                pool.submit(
                    self._upload, folder, e["path"], manifest[folder].get(e["path"])
                ): folder
                for folder, e in sorted(changed, key=lambda each: each[1]["size"])
            }
            try:
                for upload in as_completed(uploads):
                    try:
                        stored = upload.result()
                    except Spoiled as error:
                        problems.append(str(error))
                        continue
                    if stored:
                        manifest[uploads[upload]][stored["path"]] = stored
                        done += stored["size"]
                        on_progress(tree.under(uploads[upload], stored["path"]), done, total)
                    if time.monotonic() - saved_at > _MANIFEST_SECONDS:
                        saved_at = self._write_manifest(manifest)
            finally:
                pool.shutdown(cancel_futures=True)
        if json.dumps(manifest) != before:
            self._write_manifest(manifest)
        if problems:
            raise Spoiled(f"Cannot read {', '.join(problems[:5])}. All else was copied.")
        counts = {"files": len(changed), "bytes": done, "unchanged": unchanged}
        return {**counts, "missing": missing, "skipped": skipped}

    def _manifest(self) -> Folders:
        try:
            with web.request(self.manifest_url, MANIFEST, self.stall) as response:
                return read_manifest(response.read())
        except web.Refused as refusal:
            if refusal.status == 404:
                return {}
            raise

    def _write_manifest(self, folders: Folders) -> float:
        content = json.dumps({"format": 1, "folders": folders}).encode()
        _persist(partial(self._post, MANIFEST, len(content), lambda: [content]), MANIFEST)
        return time.monotonic()

    def _upload(self, folder: str, path: str, earlier: Entry | None) -> Entry | None:
        name = tree.under(folder, path)
        try:
            with open(tree.at_home(name), "rb", buffering=0) as file:
                entry = tree.describe(path, os.fstat(file.fileno()))
                require_at_rest(file, entry, (earlier or {}).get("size", 0))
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
            web.opener().open(request, timeout=self.stall).close()
        except HTTPError as error:
            error.close()
            if error.code < 500 and error.code not in (408, 429):
                raise web.Refused(self.url, key, error.code) from None
            raise


def fetch(
    top: str, entries: list[Entry], stall: float, on_progress: OnProgress, durable: bool = False
) -> None:
    """Each file comes with the signed `urls` of its objects."""
    target, total, done = Target(top, durable), tree.bytes_in(entries), 0

    def body(entry: Entry) -> Iterator[bytes]:
        for url in entry["urls"]:
            with web.request(url, entry["path"], stall) as response:
                yield from iter(partial(response.read, CHUNK), b"")
                if response.length:
                    raise web.Cut("the connection was cut")

    def download(entry: Entry) -> Entry:
        name = tree.under(os.path.basename(top), entry["path"])
        _persist(lambda: target.place({**entry, "offset": 0}, body(entry)), name)
        return entry

    for entry in entries:
        if entry["kind"] == "folder" or (entry["kind"] == "link" and not tree.leads_out(entry)):
            target.place(entry)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        for entry in pool.map(download, [entry for entry in entries if entry["kind"] == "file"]):
            done += entry["size"]
            on_progress(entry["path"], done, total)
