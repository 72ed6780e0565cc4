"""What a Slurm job runs. It starts our commands in the job, and copies the server's log out.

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
from llamalift.onhost.runtime import operations
from llamalift.onhost.server import lifecycle
from llamalift.onhost.server.log_file import BoundedLog
from llamalift.onhost.server.logs import Tail
from llamalift.onhost.slurm import allocation

NOT_LISTENING = 75
RELAY = f"""\
import json, socket, sys
link = socket.socket(socket.AF_UNIX)
try: link.connect(open(sys.argv[1] + "/door").read())
except OSError: sys.exit({NOT_LISTENING})
socket.send_fds(link, [b"."], [0, 1, 2])
link.sendall(json.dumps(sys.argv[2:]).encode() + b"\\n")
sys.exit((link.recv(1) or [{NOT_LISTENING}])[0])
"""
"""What the step runs, with the job's folder and then the command."""

_START = (
    "import sys; sys.path[:0] = sys.argv[1:2]; "
    "import llamalift.onhost.slurm.job_main as r; r.main()"
)
_SET_CHILD_SUBREAPER = 36
_BEAT = 0.25


def command(python: str, agent: str, root: str, patience: float) -> list[str]:
    """With no server and no work for `patience` seconds, the job ends."""
    return [python, "-I", "-c", _START, agent, root, f"{patience:g}"]


def main() -> None:
    root, patience, ending = Path(sys.argv[2]), float(sys.argv[3]), threading.Event()
    os.environ[allocation.MARK] = "1"
    # Some sites find a job's processes only by their parents, so orphans must stay ours.
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: ending.set())
    log = Tail(lifecycle.log_path(root))
    # Only this user can enter it. The scratch file system may not hold sockets.
    private = tempfile.mkdtemp(dir="/tmp", prefix="llamalift-")
    try:
        with socket.socket(socket.AF_UNIX) as door:
            door.bind(f"{private}/door")
            door.listen(64)
            write_whole(root / "door", door.getsockname())
            _say(f"llamalift: job {os.environ['SLURM_JOB_ID']} is on {socket.gethostname()}\n")
            _attend(root, door, log, patience, ending)
    finally:
        shutil.rmtree(private, ignore_errors=True)
        lifecycle.halt(root)
        _say(log.read())
        # They hold the key.
        for name in ("environment", "good.json"):
            (root / "server" / name).unlink(missing_ok=True)


def _attend(
    root: Path, door: socket.socket, log: Tail, patience: float, ending: threading.Event
) -> None:
    heard, fetched = time.monotonic(), None
    while not ending.is_set():
        if select.select([door], [], [], _BEAT)[0]:
            with door.accept()[0] as link:
                if not os.fork():
                    door.close()
                    _serve(root, link)
            heard = time.monotonic()
        _say(log.read())
        if time.monotonic() - heard > patience / 2:
            # A download on the login node rewrites its state there.
            before = fetched
            with suppress(OSError):
                fetched = (root.parent / "jobs").stat().st_mtime_ns
            if lifecycle.main_pid(root) or operations.busy(root) or before not in (None, fetched):
                heard = time.monotonic()
            elif time.monotonic() - heard > patience:
                _say(f"llamalift: no server and no `up` for {patience:g} s, so the job ends\n")
                return


def _serve(root: Path, link: socket.socket) -> None:
    try:
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        streams = socket.recv_fds(link, 1, 3)[1]
        argv = json.loads(link.makefile("rb").readline())
        _look_again(root)
        stdin, stdout, stderr = streams
        code = subprocess.call(argv, stdin=stdin, stdout=stdout, stderr=stderr, cwd=Path.home())
        link.sendall(bytes([code if code >= 0 else 128 - code]))
    finally:
        os._exit(0)


def _look_again(root: Path) -> None:
    """NFS remembers that a file is missing until its folder is opened anew."""
    for pattern in ("*", "source/.git/*", "models/*/*", "conda/*/*", "engines/*/*"):
        with suppress(OSError):
            list(root.glob(pattern))


def _say(text: str) -> None:
    for line in text.encode().splitlines(keepends=True):
        _job_output().write(line)


@cache
def _job_output() -> BoundedLog:
    return BoundedLog(1)
