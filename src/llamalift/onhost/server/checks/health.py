"""Whether the server is up, and why it is not."""

import re
import time
from pathlib import Path
from typing import Literal, TypedDict

from llamalift.onhost.install.engine import EngineSettings
from llamalift.onhost.runtime.calls import call
from llamalift.onhost.runtime.wire import HostError, send
from llamalift.onhost.server import lifecycle, monitor
from llamalift.onhost.server.api import Api
from llamalift.onhost.server.gateway import control
from llamalift.onhost.server.settings import ServerSettings, find_settings, make_stamp
from llamalift.onhost.system import processes
from llamalift.onhost.system.paths import Paths
from llamalift.onhost.system.shell import tail

LEFT_THE_GPU = "the server has left the GPU"
_NOT_RUNNING = "the server is not running"
_NO_GPU = re.compile(rf"{monitor.REFUSED}(.*)|(invalid device: \w+|(?:CUDA|ROCm) error.*)")


class ServerUp(TypedDict):
    """A server that runs with its settings, answers, and asks for its key."""

    state: Literal["up"]
    pid: int
    """0 where the settings ask for no server."""
    stamp: str
    engine: EngineSettings
    failed: list[str]
    """The models that a router could not keep loaded."""


class ServerNotUp(TypedDict):
    """Any other server, or none."""

    state: Literal["down", "loading"]
    reason: str


@call(counts_as_use=True)
def await_loaded(root: Path, timeout: float) -> None:
    """Wait until the server that was just started answers, and raise if it ends or is late."""
    log = Paths(root).log
    pid = lifecycle.find_monitor_pid(root)
    settings = find_settings(root)
    deadline = time.monotonic() + timeout
    while settings and pid and processes.is_alive(pid):
        if Api(settings, None).answers():
            return
        if time.monotonic() > deadline:
            raise HostError(
                f"The model did not load in {timeout:g} s.",
                tail(log),
                remedy="Raise timeouts.load.",
            )
        send(progress={"text": "loading the model"})
        time.sleep(0.03)
    raise HostError("The server exited while starting.", tail(log))


@call
def inspect_server(
    root: Path, key: str, *, with_gateway: bool = False, patient: bool = True
) -> ServerUp | ServerNotUp:
    """Return how the server is. Unless `patient`, one that may hang is not watched to find out."""
    pid = lifecycle.find_engine_pid(root)
    settings = find_settings(root)
    if not settings or not settings["stamp"] or (settings["port"] and pid is None):
        return _down(why_off_the_gpu(root) or _why_not_running(root))
    if gone := [path for path in settings["files"] if not Path(path).exists()]:
        return _down(f"the model file {Path(gone[0]).name} is gone")
    if make_stamp(settings, key) != settings["stamp"]:
        return _down("the engine, model or key changed under the server")
    failed = []
    if settings["port"]:
        if problem := _find_problem(root, settings, patient=patient):
            return problem
        entries = Api(settings, key).list_entries()
        failed = [name for name, entry in entries.items() if entry["status"].get("failed")]
    if with_gateway and (reason := control.find_problem(root)):
        return _down(reason)
    return {
        "state": "up",
        "pid": pid or 0,
        "stamp": settings["stamp"],
        "engine": settings["engine"],
        "failed": failed,
    }


def why_off_the_gpu(root: Path) -> str | None:
    """Return what the last two starts of a proven server say of losing the GPU, if anything."""
    paths = Paths(root)
    if not paths.proven.exists():
        return None
    now = tail(paths.log)
    # A start that has only just begun has said nothing yet.
    before = "" if "model loaded" in now else tail(paths.previous_log)
    if match := _NO_GPU.search(now) or _NO_GPU.search(before):
        return f"{LEFT_THE_GPU}, and does not serve from the CPU: {match[1] or match[2]}"
    return None


def _down(reason: str) -> ServerNotUp:
    return {"state": "down", "reason": reason}


def _why_not_running(root: Path) -> str:
    pid = lifecycle.find_monitor_pid(root)
    if pid and not processes.is_alive(pid):
        return "the server's parent process was killed, so nothing watches it. `up` restarts it"
    return _NOT_RUNNING


def _find_problem(root: Path, settings: ServerSettings, *, patient: bool) -> ServerNotUp | None:
    """Return what is wrong with a server whose process runs with the right settings."""
    if not (detector := lifecycle.watch_server(root)):
        return _down(_NOT_RUNNING)
    condition = detector.examine(patient=patient)
    if condition.state == "hung":
        return _down(f"{condition.reason}. `up` restarts it")
    if condition.state != "up":
        if lifecycle.is_stopping(root):
            return _down("the server is stopping")
        return {"state": "loading", "reason": condition.reason}
    status, _ = Api(settings, None).text("/v1/models" if settings["bindings"] else "/props")
    if status != 401:
        return _down(f"a request with no key gets HTTP {status}, not 401")
    if not Paths(root).log.exists():
        return _down("the server's log is gone")
    return None
