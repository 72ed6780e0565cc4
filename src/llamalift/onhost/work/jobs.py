"""The user's jobs. Each runs under a detached watcher, which records its output and its end.

Job N holds jobs/run-N.lock, and so counts as activity. runs/N/ has its `state` and its `output`,
in which each piece starts with its stream's number and its length.
"""

import base64
import fcntl
import json
import os
import selectors
import shutil
import struct
import subprocess
import time
from pathlib import Path
from typing import IO, Literal, TypedDict, cast

from llamalift.debug import log_swallowed, suppress
from llamalift.errors import LlamaliftError
from llamalift.files import is_locked, locked, read_json, write_whole
from llamalift.onhost.runtime.calls import call
from llamalift.onhost.runtime.wire import send
from llamalift.onhost.system.operations import Operation, detach
from llamalift.onhost.system.paths import Paths
from llamalift.onhost.system.shell import search_path
from llamalift.onhost.work import keep_timer

HEAD = struct.Struct("!BI")
"""What stands before each piece of a job's output: the stream's number, and the length."""

_PIECE_BYTES = 48 << 10
# Whoever follows the job to its end stops the machine from there, and gets this long to do it.
_FOLLOWER_SECONDS = 60
_COPY_RETRY_SECONDS = 60


class JobRequest(TypedDict):
    """A job to start."""

    token: str
    """Names this request, so that asking again after a lost answer starts nothing more."""
    argv: list[str]
    env: dict[str, str]
    path: list[str]
    """Folders to put first on PATH."""
    then: "Literal['down'] | None"
    ask_guard: bool
    """Whether the host asks for its own stop afterwards."""


class _JobEnd(TypedDict, total=False):
    ended: float


class JobState(_JobEnd):
    """What is known of a job."""

    job: int
    token: str
    command: list[str]
    started: float
    running: bool
    exit_code: int | None
    """None while it runs, and when a reboot or a kill took its watcher."""
    then: "Literal['down'] | None"


class _JobFiles:
    def __init__(self, root: Path, number: int) -> None:
        self.root = root
        self.number = number
        self.operation = Operation(root, f"run-{number}")
        self.lock = self.operation.lock
        folder = Paths(root).user_jobs / str(number)
        self._state = folder / "state"
        self.output = folder / "output"
        self.followed = folder / "followed"
        self.stopped = folder / "stopped"

    def read_state(self) -> JobState:
        # In this order, since the watcher saves the exit code before it lets go of the lock.
        running = is_locked(self.lock)
        saved = {"exit_code": None, **read_json(self._state)}
        if self.stopped.exists():
            saved["then"] = None
        return cast(JobState, {**saved, "job": self.number, "running": running})

    def save(self, **state: object) -> None:
        write_whole(self._state, json.dumps({"format": 1, **read_json(self._state), **state}))


@call
def list_jobs(root: Path) -> list[JobState]:
    """Return every job that the machine has had, oldest first."""
    numbers = sorted(int(path.parent.name) for path in Paths(root).user_jobs.glob("*/state"))
    return [_JobFiles(root, number).read_state() for number in numbers]


@call
def start_job(root: Path, request: JobRequest) -> int:
    """Start the job unless this request has done so already, and return its number."""
    with locked(Paths(root).user_jobs_lock):
        earlier = list_jobs(root)
        for state in earlier:
            if state.get("token") == request["token"]:
                return state["job"]
        # Whoever starts a job wants the machine, whatever an earlier job asked for.
        Paths(root).stop_request.unlink(missing_ok=True)
        job = _JobFiles(root, earlier[-1]["job"] + 1 if earlier else 1)
        lock = job.lock.open("a")
        fcntl.flock(lock, fcntl.LOCK_EX)
        job.save(
            token=request["token"],
            command=request["argv"],
            started=time.time(),
            then=request["then"],
        )
        output = job.output.open("wb", buffering=0)
    with lock, output:
        detach(lambda: _watch(job, request, lock, output))
    return job.number


@call
def follow_job(root: Path, number: int, offset: int) -> JobState:
    """Send the output from `offset` on as this call's data, until the job has ended."""
    job = _JobFiles(root, number)
    with job.output.open("rb") as output, job.followed.open("a") as mark:
        with suppress(BlockingIOError):
            fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
        output.seek(offset)
        while True:
            running = is_locked(job.lock)
            while piece := output.read(_PIECE_BYTES):
                send(data=base64.b64encode(piece).decode())
            if not running:
                return job.read_state()
            time.sleep(0.02)


@call
def stop_job(root: Path, number: int) -> JobState:
    """End the job, and call off any stop of the machine that was to follow it."""
    job = _JobFiles(root, number)
    with locked(Paths(root).user_jobs_lock):
        if job.read_state()["then"]:
            Paths(root).stop_request.unlink(missing_ok=True)
        job.stopped.touch()
    job.operation.end()
    return job.read_state()


def _watch(job: _JobFiles, request: JobRequest, lock: IO[str], output: IO[bytes]) -> None:
    """Run the command to its end, in the fork that holds the job's lock."""
    path = ":".join([*request["path"], search_path()])
    process = None
    try:
        process = subprocess.Popen(
            request["argv"],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=Path.home(),
            env={**os.environ, "PATH": path, **request["env"]},
            start_new_session=True,
        )
    except OSError as error:
        code, message = _explain_failed_start(request["argv"][0], path, error)
        _record(output, 2, message.encode())
    else:
        with suppress(OSError):
            job.operation.save(pid=process.pid)
        _drain(process, output, to_the_end=False)
        code = process.wait()
    with suppress(OSError):
        job.save(exit_code=code if code >= 0 else 128 - code, ended=time.time())
    is_followed = is_locked(job.followed)
    fcntl.flock(lock, fcntl.LOCK_UN)
    if process:
        # What the job left in the background would be killed by a closed pipe.
        detach(lambda: _drain(process, output, to_the_end=True))
    if request["ask_guard"]:
        if is_followed:
            time.sleep(_FOLLOWER_SECONDS)
        _ask_for_stop(job)


def _explain_failed_start(program: str, path: str, error: OSError) -> tuple[int, str]:
    """Return the exit code that a shell would give, and a message with the remedy."""
    # One folder of PATH that cannot be searched makes any missing program look forbidden.
    may_exist = "/" in program or shutil.which(program, os.F_OK, path)
    if may_exist and not isinstance(error, FileNotFoundError):
        hint = " A script needs a #! line and chmod +x, or its interpreter's name before it."
        return 126, f"{program}: {error.strerror}.{hint}\n"
    hint = ""
    if len(program.split()) > 1:
        hint = " No shell reads the command. For one, write: run -- sh -c 'LINE'"
    elif program == "python":
        hint = " This stack has no virtual environment, so write python3."
    return 127, f"{program}: No such file or directory.{hint}\n"


def _drain(process: "subprocess.Popen[bytes]", output: IO[bytes], *, to_the_end: bool) -> None:
    """Record the output until the command has ended or, `to_the_end`, until its pipes close."""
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
    """Append a piece of output. On a full disk it is lost, and the job goes on."""
    start = output.tell()
    framed = HEAD.pack(stream, len(piece)) + piece
    with suppress(OSError):
        if output.write(framed) < len(framed):
            output.truncate(output.seek(start))


def _ask_for_stop(job: _JobFiles) -> None:
    """Ask the guard to stop the machine, once no other job runs and the bucket has the results."""
    root = job.root
    while job.read_state()["then"]:
        before = list_jobs(root)
        if any(state["running"] for state in before):
            time.sleep(1)
            continue
        try:
            keep_timer.copy_folders(root)
            with locked(Paths(root).user_jobs_lock):
                # During the copy, a job may have begun or the stop been called off.
                if list_jobs(root) == before:
                    reason = f"job {job.number} ended, with --then down"
                    Paths(root).stop_request.write_text(reason)
                    return
        except (LlamaliftError, OSError) as error:
            log_swallowed(error)
            time.sleep(_COPY_RETRY_SECONDS)
