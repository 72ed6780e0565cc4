"""The user's jobs. Each runs under a detached watcher, which records its output and its end.

Job N holds jobs/run-N.lock, and so counts as activity. runs/N/ has its `state` and its `output`,
in which each piece starts with its stream's number and its length.
"""

import base64
import fcntl
import json
import os
import selectors
import struct
import subprocess
import time
from pathlib import Path
from typing import IO, Any

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.files import is_locked, locked, read_json, write_whole
from llamalift.onhost.runtime.operations import Job, detach
from llamalift.onhost.runtime.wire import send
from llamalift.onhost.system.shell import search_path
from llamalift.onhost.work import keep_timer

HEAD = struct.Struct("!BI")
_STOP_REQUEST = "stop-request"
_PIECE = 48 << 10
# Whoever watches the job end stops the machine from there, and gets this long to do it.
_WATCHER_FIRST = 60


class _Run:
    def __init__(self, root: Path, number: int) -> None:
        self.number, self.folder = number, root / "runs" / str(number)
        self.lock = root / "jobs" / f"run-{number}.lock"
        self.output, self.followed = self.folder / "output", self.folder / "followed"
        self.stopped = self.folder / "stopped"

    def read(self) -> dict[str, Any]:
        # In this order, since the watcher saves the exit code before it lets go of the lock.
        running = is_locked(self.lock)
        state = {"exit_code": None, **read_json(self.folder / "state")}
        if self.stopped.exists():
            state["then"] = None
        return {**state, "job": self.number, "running": running}

    def save(self, **state: Any) -> None:
        path = self.folder / "state"
        write_whole(path, json.dumps({"format": 1, **read_json(path), **state}))


def listing(root: Path) -> list[dict[str, Any]]:
    numbers = sorted(int(path.parent.name) for path in root.glob("runs/*/state"))
    return [_Run(root, number).read() for number in numbers]


def start(
    root: Path,
    token: str,
    argv: list[str],
    env: dict[str, str],
    path: list[str],
    then: str | None,
    ask_guard: bool,
) -> int:
    """`token` names this request, so that asking again after a lost answer starts nothing more."""
    with locked(root / "runs" / "lock"):
        earlier = listing(root)
        for state in earlier:
            if state.get("token") == token:
                return int(state["job"])
        # Whoever starts a job wants the machine, whatever an earlier job asked for.
        (root / _STOP_REQUEST).unlink(missing_ok=True)
        run = _Run(root, earlier[-1]["job"] + 1 if earlier else 1)
        lock = run.lock.open("a")
        fcntl.flock(lock, fcntl.LOCK_EX)
        run.save(token=token, command=argv, started=time.time(), then=then)
        output = run.output.open("wb", buffering=0)
    variables = {**os.environ, "PATH": ":".join([*path, search_path()]), **env}
    with lock, output:
        detach(lambda: _watch(root, run, lock, output, argv, variables, ask_guard))
    return run.number


def follow(root: Path, number: int, offset: int) -> dict[str, Any]:
    """Send the output from `offset` on, until the job has ended."""
    run = _Run(root, number)
    with run.output.open("rb") as output, run.followed.open("a") as mark:
        with suppress(BlockingIOError):
            fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
        output.seek(offset)
        while True:
            running = is_locked(run.lock)
            while piece := output.read(_PIECE):
                send(data=base64.b64encode(piece).decode())
            if not running:
                return run.read()
            time.sleep(0.02)


def stop(root: Path, number: int) -> dict[str, Any]:
    run = _Run(root, number)
    with locked(root / "runs" / "lock"):
        if run.read()["then"]:
            (root / _STOP_REQUEST).unlink(missing_ok=True)
        run.stopped.touch()
    Job(root, run.lock.stem).end()
    return run.read()


def _watch(
    root: Path,
    run: _Run,
    lock: IO[str],
    output: IO[bytes],
    argv: list[str],
    env: dict[str, str],
    ask_guard: bool,
) -> None:
    process, pipe = None, subprocess.PIPE
    try:
        process = subprocess.Popen(
            argv, stdout=pipe, stderr=pipe, cwd=Path.home(), env=env, start_new_session=True
        )
    except OSError as error:
        missing = isinstance(error, FileNotFoundError)
        _record(output, 2, f"{argv[0]}: {error.strerror}.{_hint(argv, missing)}\n".encode())
        code = 127 if missing else 126
    else:
        with suppress(OSError):
            Job(root, run.lock.stem).save(pid=process.pid)
        _drain(process, output, to_the_end=False)
        code = process.wait()
    with suppress(OSError):
        run.save(exit_code=code if code >= 0 else 128 - code, ended=time.time())
    watched = is_locked(run.followed)
    fcntl.flock(lock, fcntl.LOCK_UN)
    if process:
        # What the job left in the background would be killed by a closed pipe.
        detach(lambda: _drain(process, output, to_the_end=True))
    if ask_guard:
        time.sleep(_WATCHER_FIRST * watched)
        _ask_for_stop(root, run)


def _hint(argv: list[str], missing: bool) -> str:
    if missing and len(argv[0].split()) > 1:
        return " No shell reads the command. For one, write: run -- sh -c 'LINE'"
    if argv[0] == "python" and missing:
        return " This stack has no virtual environment, so write python3."
    return " A script needs a #! line and chmod +x, or its interpreter's name before it." * (
        not missing
    )


def _drain(process: "subprocess.Popen[bytes]", output: IO[bytes], to_the_end: bool) -> None:
    with selectors.DefaultSelector() as selector:
        for number, stream in enumerate((process.stdout, process.stderr), 1):
            assert stream
            selector.register(stream, selectors.EVENT_READ, number)
        last = False
        while selector.get_map() and not last:
            last = not to_the_end and process.poll() is not None
            for key, _ in selector.select(0 if last else 0.1):
                # One read empties a pipe.
                if piece := os.read(key.fd, 1 << 20):
                    _record(output, key.data, piece)
                else:
                    selector.unregister(key.fileobj)


def _record(output: IO[bytes], stream: int, piece: bytes) -> None:
    """On a full disk the piece is lost, and the job goes on."""
    start, framed = output.tell(), HEAD.pack(stream, len(piece)) + piece
    with suppress(OSError):
        if output.write(framed) < len(framed):
            output.truncate(output.seek(start))


def _ask_for_stop(root: Path, run: _Run) -> None:
    """Only once no other job runs, and the bucket has the results."""
    while run.read()["then"]:
        before = listing(root)
        if any(state["running"] for state in before):
            time.sleep(1)
            continue
        try:
            keep_timer.copy(root)
            with locked(root / "runs" / "lock"):
                # During the copy, a job may have begun or the stop been called off.
                if listing(root) == before:
                    (root / _STOP_REQUEST).write_text(f"job {run.number} ended, with --then down")
                    return
        except (LlamaliftError, OSError):
            time.sleep(_WATCHER_FIRST)
