"""Taking a build off the host, and putting it back on another."""

import base64
import os
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from llamalift.files import file_sha256, read_chunks
from llamalift.onhost.download import http
from llamalift.onhost.install.engine import notes
from llamalift.onhost.runtime.operations import Job
from llamalift.onhost.runtime.wire import send
from llamalift.onhost.system.shell import answer

_RESTORED = ".restored"
_LINE_BYTES = 48 << 10
_UPLOADS = 4


def origins(root: Path, folders: list[str]) -> dict[str, str]:
    """Of those builds that are whole, whether each was `compiled` here or `restored`."""
    return {
        folder: "restored" if (root / folder / _RESTORED).exists() else "compiled"
        for folder in folders
        if notes(root, folder) is not None
    }


def bundle_openmp(folder: Path, libraries: list[Path]) -> None:
    """It comes with the compiler, which a host that restores the build does not have."""
    links = answer(["ldd", *map(str, libraries)])
    if match := re.search(r"(libgomp\.so\.\d+) => (/.+) \(", links):
        shutil.copyfile(match[2], folder / match[1])


def pack(job: Job, folder: str, path: str) -> dict[str, Any]:
    archive = job.root / path
    archive.parent.mkdir(exist_ok=True)
    job.run(["tar", "-czf", str(archive), "--exclude=./venv", "-C", str(job.root / folder), "."])
    return {"size": archive.stat().st_size, "sha256": file_sha256(archive)}


def unpack(job: Job, path: str, folder: str) -> None:
    whole, partial = job.root / folder, job.root / f"{folder}.part"
    for each in (whole, partial):
        shutil.rmtree(each, ignore_errors=True)
    partial.mkdir(parents=True)
    job.run(["tar", "-xzf", str(job.root / path), "--no-same-owner", "-C", str(partial)])
    (partial / _RESTORED).touch()
    os.replace(partial, whole)


def discard(root: Path, folder: str) -> None:
    shutil.rmtree(root / folder, ignore_errors=True)


def give(root: Path, path: str) -> None:
    """Send a file to the caller."""
    for chunk in read_chunks(root / path):
        for start in range(0, len(chunk), _LINE_BYTES):
            send(data=base64.b64encode(chunk[start : start + _LINE_BYTES]).decode())


def put(job: Job, path: str, parts: list[dict[str, Any]], stall: float) -> None:
    """Upload a file's parts, each to its signed `url`."""
    file, total, done = job.root / path, sum(part["size"] for part in parts), 0

    def upload(part: dict[str, Any]) -> int:
        with file.open("rb") as source:
            source.seek(part["offset"])
            body = source.read(part["size"])
        for failures in range(1, http.TRIES_WITHOUT_PROGRESS + 1):
            try:
                http.request(part["url"], file.name, stall, body=body).close()
                break
            except http.Cut as cut:
                if failures == http.TRIES_WITHOUT_PROGRESS:
                    raise cut.final(part["url"], file.name) from None
                time.sleep(cut.pause(failures))
        return len(body)

    with ThreadPoolExecutor(_UPLOADS) as pool:
        for size in pool.map(upload, parts):
            done += size
            job.progress(file.name, done, total)
