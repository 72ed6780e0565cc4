"""Showing the server's log, or a job's."""

import os
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from llamalift.errors import suggest
from llamalift.onhost.server import log_path
from llamalift.onhost.wire import HostError, send


def show(root: Path, name: str, lines: int, follow: bool) -> None:
    logs = {path.stem.removeprefix("apt-"): path for path in sorted(root.glob("jobs/*.log"))}
    if log_path(root).exists():
        logs["server"] = log_path(root)
    if name not in logs:
        steps = f" Those of the steps are shown with --step. {suggest(name, logs)}" if logs else ""
        raise HostError(f"The host has no {name} log yet.{steps}")
    file = logs[name].open(errors="replace")
    send(progress={"text": "".join(deque(file, lines))})
    while follow:
        if text := file.read():
            send(progress={"text": text})
        time.sleep(0.1)
        # Each start of the server begins a new file.
        with suppress(FileNotFoundError):
            status = logs[name].stat()
            if status.st_ino != os.fstat(file.fileno()).st_ino or status.st_size < file.tell():
                fresh = logs[name].open(errors="replace")
                file.close()
                file = fresh
