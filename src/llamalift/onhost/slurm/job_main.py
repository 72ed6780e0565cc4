"""What a Slurm job runs. It starts the agent's calls in the job, and copies the server's log out.

A command comes through `srun`, which needs no SSH to the node. Slurm would kill what a step leaves
behind, and a step has no modules loaded, so the step only hands its streams to this process.
"""

import ctypes
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from functools import cache
from pathlib import Path

from llamalift.debug import suppress
from llamalift.files import write_whole
from llamalift.onhost.runtime import bootstrap
from llamalift.onhost.server import lifecycle
from llamalift.onhost.server.logs.bounded import BoundedLog
from llamalift.onhost.server.logs.follow import Tail
from llamalift.onhost.system import allocation, operations
from llamalift.onhost.system.paths import Paths

NOT_LISTENING = 75
"""The exit code of a step that finds no main process to talk to."""
RELAY = f"""\
import json, socket, sys
connection = socket.socket(socket.AF_UNIX)
try: connection.connect(open(sys.argv[1] + "/{Paths(Path()).slurm_socket}").read())
except OSError: sys.exit({NOT_LISTENING})
socket.send_fds(connection, [b"."], [0, 1, 2])
connection.sendall(json.dumps(sys.argv[2:]).encode() + b"\\n")
sys.exit((connection.recv(1) or [{NOT_LISTENING}])[0])
"""
"""What the step runs, with the job's folder and then the command."""

_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 0.25


def build_command(python: str, agent: str, root: str, idle_seconds: float) -> list[str]:
    """Return the job's command. With no server and no work for `idle_seconds`, the job ends."""
    return [python, "-I", "-c", bootstrap.render_start(__name__), agent, root, f"{idle_seconds:g}"]


def main() -> None:
    """Run steps' commands until the job is told to end or is idle, and then stop the server."""
    root = Path(sys.argv[2])
    paths = Paths(root)
    idle_seconds = float(sys.argv[3])
    # This is an entry point. It reads the mark itself, and each call and server inherits it.
    os.environ[allocation.MARK] = "1"
    # Some sites find a job's processes only by their parents, so orphans must stay under this one.
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    ending = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: ending.set())
    log = Tail(paths.log)
    # Only this user can enter it. The scratch file system may not hold sockets.
    private = tempfile.mkdtemp(dir="/tmp", prefix="llamalift-")
    try:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(f"{private}/socket")
            listener.listen(64)
            write_whole(paths.slurm_socket, listener.getsockname())
            _say(f"llamalift: job {os.environ['SLURM_JOB_ID']} is on {socket.gethostname()}\n")
            _serve_steps(root, listener, log, idle_seconds, ending)
    finally:
        shutil.rmtree(private, ignore_errors=True)
        lifecycle.halt_server(root)
        _say(log.read())
        # They hold the key.
        paths.environment.unlink(missing_ok=True)
        paths.last_good.unlink(missing_ok=True)


def _serve_steps(
    root: Path, listener: socket.socket, log: Tail, idle_seconds: float, ending: threading.Event
) -> None:
    used_at = time.monotonic()
    download_seen = None
    while not ending.is_set():
        if select.select([listener], [], [], _POLL_SECONDS)[0]:
            with listener.accept()[0] as connection:
                if not os.fork():
                    listener.close()
                    _run_command(root, connection)
            used_at = time.monotonic()
        _say(log.read())
        if time.monotonic() - used_at <= idle_seconds / 2:
            continue
        # A download on the login node rewrites its state there.
        before = download_seen
        with suppress(OSError):
            download_seen = Paths(root.parent).jobs.stat().st_mtime_ns
        is_downloading = before not in (None, download_seen)
        if lifecycle.find_monitor_pid(root) or operations.list_running(root) or is_downloading:
            used_at = time.monotonic()
        elif time.monotonic() - used_at > idle_seconds:
            _say(f"llamalift: no server and no `up` for {idle_seconds:g} s, so the job ends\n")
            return


def _run_command(root: Path, connection: socket.socket) -> None:
    """In a fork, run a step's command on the step's streams, and answer with its exit code."""
    try:
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        stdin, stdout, stderr = socket.recv_fds(connection, 1, 3)[1]
        argv = json.loads(connection.makefile("rb").readline())
        _refresh_folders(root)
        code = subprocess.call(argv, stdin=stdin, stdout=stdout, stderr=stderr, cwd=Path.home())
        connection.sendall(bytes([code if code >= 0 else 128 - code]))
    finally:
        os._exit(0)


def _refresh_folders(root: Path) -> None:
    """List the shared folders. NFS remembers that a file is missing until that is done."""
    for pattern in ("*", "source/.git/*", "models/*/*", "conda/*/*", "engines/*/*"):
        with suppress(OSError):
            list(root.glob(pattern))


def _say(text: str) -> None:
    for line in text.encode().splitlines(keepends=True):
        _job_output().write(line)


@cache
def _job_output() -> BoundedLog:
    return BoundedLog(1)
