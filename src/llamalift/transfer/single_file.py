"""Moving one checked file between the host and this computer, or a bucket."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from llamalift.errors import LlamaliftError
from llamalift.files import read_chunks
from llamalift.onhost.download.checked_file import HostFile, receive_file, survey_files
from llamalift.onhost.download.upload import SignedPart, send_file, upload_parts
from llamalift.remote.agent import Agent
from llamalift.storage.bucket import Item
from llamalift.values.progress import Progress, Report


@dataclass(frozen=True)
class FileCopier:
    """Copies single files to and from one host, and reconnects when the connection breaks."""

    agent: Agent
    report: Report

    def copy_to_host(self, file: HostFile, path: Path) -> None:
        """Upload the file at `path`, going on from what the host has of it."""
        self.agent.persist(lambda: self._upload(file, path), self.report)

    def copy_from_host(self, file: HostFile, path: Path) -> None:
        """Download the file to `path`, which gets it only whole and with the right SHA-256."""
        self.agent.persist(lambda: self._download(file, path), self.report)

    def copy_to_bucket(self, file: HostFile, item: Item, *, operation: str, stall: float) -> None:
        """Have the host upload what the item lacks of the file, in an operation of that name."""
        upload = item.begin_upload(file["size"], file["sha256"])
        parts: list[SignedPart] = [
            {
                "number": part["number"],
                "offset": part["offset"],
                "size": part["size"],
                "url": item.sign_part(upload, part["number"]),
            }
            for part in upload.missing
        ]
        start = self.agent.start(upload_parts, name=operation, report=self.report)
        start(path=file["path"], parts=parts, stall=stall)
        item.finish_upload(upload)

    def _upload(self, file: HostFile, path: Path) -> None:
        offset = self.agent.call_once(survey_files)([file])["missing"].get(file["path"])
        if offset is None:
            return

        def chunks(done: int) -> Iterator[bytes]:
            for chunk in read_chunks(path, done):
                yield chunk
                done += len(chunk)
                self.report(Progress(path.name, done, file["size"]))

        self.agent.call_once(receive_file, payload=chunks(offset))(file, offset)

    def _download(self, file: HostFile, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        digest = hashlib.sha256()
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            with Path(folder, path.name).open("wb") as part:

                def take(data: bytes) -> None:
                    part.write(data)
                    digest.update(data)
                    self.report(Progress(path.name, part.tell(), file["size"]))

                self.agent.call_once(send_file, on_data=take)(file["path"])
            if digest.hexdigest() != file["sha256"]:
                raise LlamaliftError(f"{path.name} was damaged on its way from the host.")
            os.replace(part.name, path)
