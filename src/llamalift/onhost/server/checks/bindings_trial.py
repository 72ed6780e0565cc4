"""Proving the bindings where they run no server: a real load, in a process that then ends."""

import json
import subprocess
import threading
import time
from pathlib import Path
from typing import TypedDict

from llamalift.onhost.install import engine
from llamalift.onhost.runtime.calls import call
from llamalift.onhost.runtime.wire import HostError, send
from llamalift.onhost.server.checks.smoke_test import SmokeReport, report_generation
from llamalift.onhost.server.launcher import RESULT
from llamalift.onhost.server.settings import read_settings
from llamalift.onhost.system import gpus, limits
from llamalift.onhost.system.paths import Paths
from llamalift.onhost.system.shell import tail


class TrialResult(TypedDict):
    """For the bindings, what `read_load_log` and `run_smoke_test` give for a server."""

    log: str
    report: SmokeReport


@call(counts_as_use=True)
def try_model(
    root: Path, index: int, prompt: str, vendor: str | None, timeout: float
) -> TrialResult:
    """Have the bindings load one model and generate, and count the GPU's memory meanwhile."""
    paths = Paths(root)
    chosen = read_settings(root)["engine"]
    argv = engine.build_command(root, chosen, ["try", str(paths.bindings), str(index), prompt])
    env = {**engine.build_environment(chosen), **limits.server_variables()}
    pipe = subprocess.PIPE
    send(progress={"text": "loading the model"})
    with paths.log.open("a" if index else "w") as errors:
        start = errors.tell()
        with subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=errors, env=env) as process:
            started = time.monotonic()
            timer = threading.Timer(timeout, process.kill)
            timer.start()
            lines = (line.decode(errors="replace") for line in process.stdout or ())
            line = next((line for line in lines if line.startswith(RESULT)), None)
            late = time.monotonic() - started >= timeout
            timer.cancel()
            used = gpus.read_memory_in_use(vendor, process.pid)
    if line is None:
        failed = "The bindings did not load the model and generate"
        if late:
            remedy = "Raise timeouts.load."
            raise HostError(f"{failed} in {timeout:g} s.", tail(paths.log), remedy=remedy)
        raise HostError(f"{failed}.", tail(paths.log))
    reply, seconds = json.loads(line.removeprefix(RESULT))
    report = report_generation(reply, seconds)
    report["gpu_memory_mib"] = used
    return {"log": paths.log.read_bytes()[start:].decode(errors="replace"), "report": report}
