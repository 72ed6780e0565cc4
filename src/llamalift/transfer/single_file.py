"""Moving one file between the host and this computer, or a bucket."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from llamalift.errors import LlamaliftError
from llamalift.files import read_chunks
from llamalift.remote.agent import Agent
from llamalift.storage.bucket import Item
from llamalift.values.progress import Progress, Report

File = dict[str, Any]
"""Its `path` in our folder on the host, its `size` and its `sha256`."""


def to_host(agent: Agent, file: File, path: Path, report: Report) -> None:
    """Goes on from what the host has."""
    agent.persist(partial(_upload, agent, file, path, report), report)


def from_host(agent: Agent, file: File, path: Path, report: Report) -> None:
    agent.persist(partial(_fetch, agent, file, path, report), report)


def to_bucket(agent: Agent, job: str, file: File, item: Item, stall: float, report: Report) -> None:
    upload = item.begin_upload(file["size"], file["sha256"])
    parts = [{**part, "url": item.signed_part(upload, part["number"])} for part in upload.missing]
    agent.job(job, "put", report, path=file["path"], parts=parts, stall=stall)
    item.finish_upload(upload)


def _upload(agent: Agent, file: File, path: Path, report: Report) -> None:
    offset = agent.send("files", {"files": [file]})["missing"].get(file["path"])
    if offset is None:
        return

    def chunks(done: int) -> Iterator[bytes]:
        for chunk in read_chunks(path, done):
            yield chunk
            done += len(chunk)
            report(Progress(path.name, done, file["size"]))

    agent.send("receive", {"file": file, "offset": offset}, payload=chunks(offset))


def _fetch(agent: Agent, file: File, path: Path, report: Report) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256()
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        with Path(folder, path.name).open("wb") as part:

            def take(data: bytes) -> None:
                part.write(data)
                digest.update(data)
                report(Progress(path.name, part.tell(), file["size"]))

            agent.send("give", {"path": file["path"]}, on_data=take)
        if digest.hexdigest() != file["sha256"]:
            raise LlamaliftError(f"{path.name} was damaged on its way from the host.")
        os.replace(part.name, path)
