"""Showing the server's log, or a step's."""

import os
import time
from collections import deque
from pathlib import Path
from typing import TextIO

from llamalift.debug import suppress
from llamalift.errors import suggest
from llamalift.onhost.runtime.calls import call
from llamalift.onhost.runtime.wire import HostError, send
from llamalift.onhost.server.logs.bounded import TRIMMED
from llamalift.onhost.system.operations import ROOT_PREFIX
from llamalift.onhost.system.paths import Paths


class Tail:
    """Follows a log from its start. Each start of the server begins a new file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file: TextIO | None = None

    def last(self, lines: int) -> str:
        """Return the last lines, and follow the log from its end."""
        self._file = self.path.open(errors="replace")
        return "".join(deque(self._file, lines))

    def read(self) -> str:
        """Return what is new since the last read."""
        text = ""
        with suppress(OSError):
            status = self.path.stat()
            file = self._file
            same = False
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


@call
def show_log(root: Path, name: str, lines: int, *, follow: bool) -> None:
    """Send the last lines of the server's log or a step's as progress, and perhaps what follows."""
    paths = Paths(root)
    in_slurm_job = Paths(paths.slurm_output.parent)
    found = sorted([*paths.jobs.glob("*.log"), *in_slurm_job.jobs.glob("*.log")])
    logs = {path.stem.removeprefix(ROOT_PREFIX): path for path in found}
    if main := next(filter(Path.exists, (paths.log, paths.slurm_output)), None):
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
