"""Proving the bindings where they run no server: a real load, in a process that then ends."""

import json
import subprocess
import threading
import time
from pathlib import Path
from typing import Any

from llamalift.onhost.install import engine
from llamalift.onhost.runtime.wire import HostError, send
from llamalift.onhost.server import lifecycle
from llamalift.onhost.server.launcher import RESULT
from llamalift.onhost.server.smoke_test import generated
from llamalift.onhost.system import gpus
from llamalift.onhost.system.shell import tail


def try_model(
    root: Path, index: int, prompt: str, vendor: str | None, timeout: float
) -> dict[str, Any]:
    """The load's log, and what `generate` gives for a server."""
    chosen, log = lifecycle.settings(root)["engine"], lifecycle.log_path(root)
    words = ["try", str(lifecycle.bindings_path(root)), str(index), prompt]
    send(progress={"text": "loading the model"})
    with log.open("a" if index else "w") as errors:
        start, pipe = errors.tell(), subprocess.PIPE
        argv, env = engine.command(root, chosen, words), engine.environment(chosen)
        with subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=errors, env=env) as process:
            started = time.monotonic()
            timer = threading.Timer(timeout, process.kill)
            timer.start()
            lines = (line.decode(errors="replace") for line in process.stdout or ())
            line = next((line for line in lines if line.startswith(RESULT)), None)
            late = time.monotonic() - started >= timeout
            timer.cancel()
            used = gpus.memory_in_use(vendor, process.pid)
    if line is None:
        why = f" in {timeout:g} s. Raise timeouts.load" if late else ""
        raise HostError(f"The bindings did not load the model and generate{why}.", tail(log))
    text = log.read_bytes()[start:].decode(errors="replace")
    reply, seconds = json.loads(line.removeprefix(RESULT))
    return {**generated(reply, seconds), "gpu_memory_mib": used, "log": text}
