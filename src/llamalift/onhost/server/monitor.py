"""The server's parent. It writes the log, and ends a start that has not reached the GPU.

Under systemd it ends with the server, and systemd starts both again. Elsewhere it does that itself.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from llamalift.debug import suppress
from llamalift.files import read_json
from llamalift.onhost.runtime import bootstrap
from llamalift.onhost.server.logs.bounded import BoundedLog
from llamalift.onhost.system import gpus, limits, open_files
from llamalift.onhost.system.paths import Paths

if TYPE_CHECKING:
    from llamalift.onhost.server.settings import ServerSettings
    from llamalift.proof.log import ServerRun

REFUSED = "llamalift: refused to serve: "
NOBODY: dict[str, Any] = {"user": 65534, "group": 65534, "extra_groups": []}
_RESTART = "again"
_AS_NOBODY = "nobody"
_PROJECTOR = "the vision projector of "
_TOLERANCE = 0.02
_LONGEST_PAUSE = 30
_LONGEST_LINE = 1 << 16
_STOP_SECONDS = 5
_STANDBY_POLL_SECONDS = 0.01


class ProvenPlacement(TypedDict):
    """What each later start of a proven server is held to."""

    format: int
    gpu_mib: dict[str, float]
    """What `measure_on_gpus` found."""


def build_command(root: Path, *, restart: bool = False, as_nobody: bool = False) -> list[str]:
    """Return the command that runs the server of the saved settings under a monitor.

    With `restart`, the monitor starts a proven server again when that ends.
    """
    script = bootstrap.render_start(__name__)
    argv = [sys.executable, "-I", "-c", script, str(bootstrap.find_agent_folder()), str(root)]
    if restart:
        argv.append(_RESTART)
    if as_nobody:
        argv.append(_AS_NOBODY)
    return argv


def measure_on_gpus(runs: Iterable["ServerRun"]) -> dict[str, float]:
    """Return for each file that was loaded the MiB of weights and cache on GPUs."""
    found: dict[str, float] = {}
    for run in runs:
        for load in run.all_loads:
            if load.file and load.is_real and load.has_context:
                mib = run.split(load.weights)[0] + run.split(load.cache)[0]
                # A start is judged before a head's cache is made.
                mib -= run.split(load.head_cache)[0]
                sizes = {load.file: mib, _PROJECTOR + load.file: float(not run.projector_on_cpu)}
                found |= {name: min(size, found.get(name, size)) for name, size in sizes.items()}
    return found


def find_shortfall(found: dict[str, float], proven: dict[str, float]) -> str | None:
    """Return what has less on the GPU than was proven, if anything has."""
    for name, mib in found.items():
        if mib < proven.get(name, 0) * (1 - _TOLERANCE):
            if name.startswith(_PROJECTOR):
                return f"{_PROJECTOR}{Path(name).name} came up on the CPU"
            return (
                f"{Path(name).name} came up with {mib:,.1f} MiB on the GPU, where "
                f"{proven[name]:,.1f} were proven"
            )
    return None


def _await_settings(paths: Paths) -> Any:
    """Return the server's settings, which on standby are saved only once the models are there.

    The bindings start at once, since their launcher has libraries to load before it waits too.
    """
    early = read_json(paths.standby)
    if early.get("bindings"):
        return early
    while paths.standby.exists():
        time.sleep(_STANDBY_POLL_SECONDS)
    return json.loads(paths.settings.read_bytes())


class _Monitor:
    def __init__(self, root: Path, modes: list[str]) -> None:
        self.paths = Paths(root)
        self.modes = modes
        self.settings: ServerSettings = _await_settings(self.paths)
        self.stopping = threading.Event()
        self.server: subprocess.Popen[bytes] | None = None
        self.log = BoundedLog(1)

    def stop(self, *_: object) -> None:
        self.stopping.set()
        if self.server:
            self.server.terminate()
            # With a stream open it would never end, and its clients would wait as long.
            killing = threading.Timer(_STOP_SECONDS, self.server.kill)
            killing.daemon = True
            killing.start()

    def run(self) -> None:
        pause = 1
        while True:
            started = time.monotonic()
            self._serve()
            if _RESTART not in self.modes or not self.paths.proven.exists():
                return
            if time.monotonic() - started > 2 * _LONGEST_PAUSE:
                pause = 1
            if self.stopping.wait(pause):
                return
            pause = min(2 * pause, _LONGEST_PAUSE)
            self._begin_log()

    def _serve(self) -> None:
        try:
            self.server = server = subprocess.Popen(
                self.settings["argv"],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                # It shares the lock, so that it can still be found if its monitor is killed.
                close_fds=False,
                # Read at each start, and here, since a unit is in other cgroups than the agent.
                env={**os.environ, **limits.server_variables(self.settings.get("slots"))},
                **self._choose_user(),
            )
        except OSError as error:
            self.log.write(f"llamalift: {error}\n".encode())
            return
        copying = threading.Thread(target=self._copy, args=[server], daemon=True)
        copying.start()
        code = server.wait()
        # Something that the server started may hold the pipe open.
        copying.join(2)
        if not self.stopping.is_set() and (ending := self._describe_ending(code)):
            self.log.write(f"llamalift: the server ended: {ending}\n".encode())
        if self.settings["removal"]:
            subprocess.call(
                self.settings["removal"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )

    def _choose_user(self) -> dict[str, Any]:
        if _AS_NOBODY not in self.modes:
            return {}
        return {**NOBODY, "extra_groups": gpus.list_device_groups()}

    def _describe_ending(self, code: int) -> str | None:
        """Word an exit code for the log. A first start that fails says why by itself."""
        # Docker's client passes on its container's signal as a shell would.
        number = -code if code < 0 else code - 128
        if 0 < number < signal.NSIG:
            return signal.strsignal(number)
        return f"exit code {code}" if code and self.paths.proven.exists() else None

    def _copy(self, server: "subprocess.Popen[bytes]") -> None:
        # Imported while the server starts, and not before.
        from llamalift.proof.log import PROJECTOR_ON_CPU, Reader

        assert server.stdout is not None
        reader = Reader()
        refused = False
        while line := server.stdout.readline(_LONGEST_LINE):
            self.log.write(line)
            text = line.decode(errors="replace")
            run = reader.take(text)
            run.lines.clear()
            # These lines come before the first request is taken.
            telling = "compute buffer size" in text or PROJECTOR_ON_CPU.search(text)
            if refused or not telling:
                continue
            if reason := find_shortfall(measure_on_gpus([run]), self._read_proven()):
                refused = True
                self.log.write(f"{REFUSED}{reason}\n".encode())
                server.kill()

    def _read_proven(self) -> dict[str, float]:
        with suppress(OSError, ValueError):
            return dict(json.loads(self.paths.proven.read_bytes())["gpu_mib"])
        return {}

    def _begin_log(self) -> None:
        log = self.paths.log
        with suppress(OSError):
            log.replace(self.paths.previous_log)
        with suppress(OSError), log.open("w") as fresh:
            os.dup2(fresh.fileno(), 1)
            os.dup2(fresh.fileno(), 2)
            self.log = BoundedLog(1)


def main() -> None:
    """Run the server as `build_command` asks. Exit with 0 only if told to stop."""
    monitor = _Monitor(Path(sys.argv[2]), sys.argv[3:])
    signal.signal(signal.SIGTERM, monitor.stop)
    open_files.raise_limit()
    monitor.run()
    os._exit(0 if monitor.stopping.is_set() else 1)
