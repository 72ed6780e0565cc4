"""Asking the running server how it is, and reading its log."""

import os
import re
import time
from pathlib import Path
from typing import Any

from llamalift.onhost.runtime.wire import HostError, send
from llamalift.onhost.server import gateway, lifecycle, router, smoke_test, units
from llamalift.onhost.server import monitor as sentry
from llamalift.onhost.server.api import Api
from llamalift.onhost.system.shell import read_text, tail

LEFT_THE_GPU = "the server has left the GPU"
_LOAD_LOG_BYTES = 2 << 20
_LOAD_LOG_LINES = 20_000
# The log is written by another process, a moment after the server says something.
_LOG_PATIENCE = 3
_END_OF_LOAD = re.compile("(?<!HTTP server) listening on|exiting due to")
_NO_GPU = re.compile(rf"{sentry.REFUSED}(.*)|(invalid device: \w+|(?:CUDA|ROCm) error.*)")


def await_loaded(root: Path, timeout: float) -> None:
    pid, api = lifecycle.main_pid(root), Api(lifecycle.settings(root), None)
    deadline = time.monotonic() + timeout
    while True:
        if pid is None or not _is_alive(pid):
            raise HostError("The server exited while starting.", tail(lifecycle.log_path(root)))
        if api.answers():
            return
        if time.monotonic() > deadline:
            raise HostError(
                f"The model did not load in {timeout:g} s. Raise timeouts.load.",
                tail(lifecycle.log_path(root)),
            )
        send(progress={"text": "loading the model"})
        time.sleep(0.03)


def inspect(
    root: Path, key: str, with_gateway: bool = False, patient: bool = True
) -> dict[str, Any]:
    """The server's state (`down`, `loading` or `up`), and why it is not up."""
    pid, settings = lifecycle.engine_pid(root), lifecycle.settings(root)
    if not settings.get("stamp") or (settings["port"] and pid is None):
        return {"state": "down", "reason": why_off_the_gpu(root) or _why_not_running(root)}
    if gone := [path for path in settings["files"] if not Path(path).exists()]:
        return {"state": "down", "reason": f"the model file {Path(gone[0]).name} is gone"}
    if lifecycle.stamp(settings, key) != settings["stamp"]:
        return {"state": "down", "reason": "the engine, model or key changed under the server"}
    failed = []
    if settings["port"]:
        if problem := _find_problem(root, patient=patient):
            return problem
        keyless = Api(settings, None)
        if (status := keyless.text("/v1/models" if settings["bindings"] else "/props")[0]) != 401:
            return {"state": "down", "reason": f"a request with no key gets HTTP {status}, not 401"}
        if not lifecycle.log_path(root).exists():
            return {"state": "down", "reason": "the server's log is gone"}
        entries = Api(settings, key).entries()
        failed = [name for name, entry in entries.items() if entry["status"].get("failed")]
    if with_gateway and (reason := gateway.problem(root)):
        return {"state": "down", "reason": reason}
    return {
        "state": "up",
        "pid": pid or 0,
        "stamp": settings["stamp"],
        "engine": settings["engine"],
        "failed": failed,
    }


def _why_not_running(root: Path) -> str:
    sentry_pid = lifecycle.main_pid(root)
    if sentry_pid and not _is_alive(sentry_pid):
        return "the server's parent process was killed, so nothing watches it. `up` restarts it"
    return "the server is not running"


def _find_problem(root: Path, *, patient: bool) -> dict[str, Any] | None:
    if not (monitor := lifecycle.watch(root)):
        return {"state": "down", "reason": "the server is not running"}
    condition = monitor.examine(patient=patient)
    if condition.state == "hung":
        return {"state": "down", "reason": f"{condition.reason}. `up` restarts it"}
    if condition.state == "up":
        return None
    if units.is_stopping(root):
        return {"state": "down", "reason": "the server is stopping"}
    return {"state": "loading", "reason": condition.reason}


def why_off_the_gpu(root: Path) -> str | None:
    """Of a proven server that does not serve: what its last two starts say of the GPU."""
    log = lifecycle.log_path(root)
    if not sentry.proven_path(root).exists():
        return None
    now = tail(log)
    # A start that has only just begun has said nothing yet.
    before = "" if "model loaded" in now else tail(Path(f"{log}.previous"))
    match = _NO_GPU.search(now) or _NO_GPU.search(before)
    return (
        f"{LEFT_THE_GPU}, and does not serve from the CPU: {match[1] or match[2]}"
        if match
        else None
    )


def load_log(root: Path, key: str, index: int, prompt: str, timeout: float) -> str:
    """The part of the log that tells of one model's load."""
    settings = lifecycle.settings(root)
    if settings["bindings"]:
        return _bindings_log(root, key, index, prompt, timeout)
    alias, api = settings["models"][index]["alias"], Api(settings, key, timeout)
    status = (
        router.load_model(api, alias, lifecycle.engine_pid(root)) if settings["router"] else 200
    )
    name = api.entries().get(alias, {}).get("id")
    deadline = time.monotonic() + _LOG_PATIENCE
    while True:
        text = _child_log(root, name) if name else _start_of_log(root)
        if _END_OF_LOAD.search(text) or time.monotonic() > deadline:
            break
        time.sleep(0.01)
    if status != 200:
        why = "" if status else f" in {timeout:g} s. Raise timeouts.load"
        raise HostError(f"{alias} did not load{why}.", text)
    return text.rpartition("listening on")[0] or text


def _start_of_log(root: Path) -> str:
    with lifecycle.log_path(root).open("rb") as file:
        return file.read(_LOAD_LOG_BYTES).decode(errors="replace")


def _child_log(root: Path, name: str) -> str:
    """A router passes each model's lines on behind its port. These are of the model's last load."""
    start = f"spawning server instance with name={name} on port "
    lines: list[str] = []
    prefix = None
    with lifecycle.log_path(root).open(errors="replace") as log:
        for line in log:
            if (port := line.partition(start)[2].strip()).isdigit():
                lines, prefix = [], f"[{port:>5}] "
            elif prefix and prefix in line[:80]:
                lines.append(line.partition(prefix)[2])
                prefix = None if "listening on" in line else prefix
    return "".join(lines)


def _bindings_log(root: Path, key: str, index: int, prompt: str, timeout: float) -> str:
    # The bindings hold one model at a time, and load the one that a request names.
    settings = lifecycle.settings(root)
    if len(settings["models"]) > 1:
        smoke_test.first_request(root, key, settings["models"][index], prompt, timeout)
    path, deadline = (
        settings["bindings"]["models"][index]["model"],
        time.monotonic() + _LOG_PATIENCE,
    )
    while "splits = " not in (text := _last_load(root, path)) and time.monotonic() < deadline:
        time.sleep(0.01)
    return text


def _last_load(root: Path, path: str) -> str:
    lines: list[str] = []
    ours = False
    with lifecycle.log_path(root).open(errors="replace") as log:
        for line in log:
            if "loaded meta data with" in line:
                ours = f" from {path} (version" in line
                lines = [] if ours else lines
            if ours and len(lines) < _LOAD_LOG_LINES:
                lines.append(line)
    return "".join(lines)


def _is_alive(pid: int) -> bool:
    """Cheaper than asking systemd. A container's PID 1 may leave a dead process listed for ever."""
    try:
        os.kill(pid, 0)
    except OSError as error:
        if isinstance(error, ProcessLookupError):
            return False
    return ") Z " not in read_text(Path(f"/proc/{pid}/stat"))
