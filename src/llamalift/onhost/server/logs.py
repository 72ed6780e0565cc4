"""Showing the server's log, or a job's."""

import os
import time
from collections import deque
from pathlib import Path
from typing import TextIO

from llamalift.debug import suppress
from llamalift.errors import suggest
from llamalift.onhost.runtime.wire import HostError, send
from llamalift.onhost.server.lifecycle import log_path
from llamalift.onhost.server.log_file import TRIMMED

JOB_OUTPUT = "job/output.log"
"""In a stack's folder on a cluster."""


class Tail:
    """Follows a log from its start. Each start of the server begins a new file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file: TextIO | None = None

    def last(self, lines: int) -> str:
        self._file = self.path.open(errors="replace")
        return "".join(deque(self._file, lines))

    def read(self) -> str:
        """What is new."""
        text = ""
        with suppress(OSError):
            status, file, same = self.path.stat(), self._file, False
            if file:
                text = file.read()
                same = status.st_ino == os.fstat(file.fileno()).st_ino
                if same and self.path.stat().st_size >= file.tell():
                    return text
            self._file = self.path.open(errors="replace")
            if file:
                file.close()
            # What a trim has kept was shown before.
            whole = self._file.read()
            text += whole.rpartition(TRIMMED)[2] if same else whole
        return text


def show(root: Path, name: str, lines: int, follow: bool) -> None:
    found = sorted([*root.glob("jobs/*.log"), *root.glob("job/jobs/*.log")])
    logs = {path.stem.removeprefix("apt-"): path for path in found}
    if main := next(filter(Path.exists, (log_path(root), root / JOB_OUTPUT)), None):
        logs["server"] = main
    if name not in logs:
        steps = f" Those of the steps are shown with --step. {suggest(name, logs)}" if logs else ""
        raise HostError(f"The host has no {name} log yet.{steps}")
    log = Tail(logs[name])
    send(progress={"text": log.last(lines)})
    while follow:
        if text := log.read():
            send(progress={"text": text})
        time.sleep(0.1)
