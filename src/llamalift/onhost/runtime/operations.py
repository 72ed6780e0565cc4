"""Long work that outlives the connection which started it.

A job is a detached fork that holds jobs/NAME.lock, and writes jobs/NAME.log and jobs/NAME.json.
Asking for a job that is running follows it. Secrets stay in the fork's memory.
"""

import fcntl
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.files import fingerprint, is_locked, read_json
from llamalift.onhost.runtime.wire import HostError, send
from llamalift.onhost.system import shared_files
from llamalift.onhost.system.shell import environment, tail

_BEAT = 0.25
_TIME_TO_END = 10


class Job:
    def __init__(self, root: Path, name: str, digest: str = "") -> None:
        self.root = root
        self.lock, self.log, self.state = (
            root / "jobs" / f"{name}.{ending}" for ending in ("lock", "log", "json")
        )
        self.stop = self.lock.with_suffix(".stop")
        """Asks a job on another of a cluster's login nodes to end."""
        self._node = os.uname().nodename if shared_files.is_shared(root) else None
        self._digest = digest
        self._saved_at = 0.0

    def save(self, **state: Any) -> None:
        temporary = self.state.with_suffix(".new")
        own = {"pid": os.getpid(), "node": self._node, "digest": self._digest}
        temporary.write_text(json.dumps({**own, **state}))
        os.replace(temporary, self.state)

    def say(self, text: str) -> None:
        """Report what the job is doing or waiting for."""
        self.save(progress={"text": text[:200]})

    def progress(self, text: str, done: int | None = None, total: int | None = None) -> None:
        """Like `say`, for callers that come back many times a second."""
        if time.monotonic() - self._saved_at >= _BEAT or (total and done == total):
            self._saved_at = time.monotonic()
            self.save(progress={"text": text[:200], "done": done, "total": total})

    @contextmanager
    def fetching(self) -> Iterator[Callable[[], None]]:
        """Ask for the link until the block ends, or until what it gives is called."""
        with self.lock.with_suffix(".link").open("a") as claim:
            fcntl.flock(claim, fcntl.LOCK_EX)
            yield claim.close

    def link_is_wanted(self) -> bool:
        return any(is_locked(claim) for claim in self.lock.parent.glob("*.link"))

    def attempt(
        self,
        argv: Sequence[str],
        env: Mapping[str, str] | None = None,
        on_line: Callable[[str], None] | None = None,
    ) -> tuple[int, str]:
        """Run a command into the log, and return its exit code and output."""
        print(f"$ {shlex.join(argv)}", flush=True)
        lines = []
        with subprocess.Popen(
            argv,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment(env),
            text=True,
            errors="replace",
        ) as process:
            for line in process.stdout or ():
                if not re.match(r"(dl|pm)status:", line):
                    lines.append(line)
                    print(line, end="", flush=True)
                if line.strip():
                    (on_line or self.progress)(line.strip())
        return process.returncode, "".join(lines)

    def run(self, argv: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        if code := self.attempt(argv, env)[0]:
            raise HostError(f"{Path(argv[0]).name} failed with exit code {code}.")

    def end(self) -> None:
        """Stop the job. One that runs apt is waited for, since a cut dpkg damages the host."""
        deadline = time.monotonic() + _TIME_TO_END
        while is_locked(self.lock):
            state = read_json(self.state)
            # A user's job may ignore the polite request.
            sent = signal.SIGTERM if time.monotonic() < deadline else signal.SIGKILL
            if self._node and state.get("node") not in (None, self._node):
                self.stop.touch()
            elif state.get("pid") and not self.lock.stem.startswith("apt-"):
                with suppress(ProcessLookupError):
                    os.killpg(state["pid"], sent)
            send(progress={"text": f"waiting for the earlier {self.lock.stem} job to end"})
            time.sleep(_BEAT)


def busy(root: Path) -> list[str]:
    return [lock.stem for lock in (root / "jobs").glob("*.lock") if is_locked(lock)]


def end(root: Path, name: str) -> None:
    Job(root, name).end()


def run(root: Path, name: str, work: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    # The same download is signed anew for each caller.
    digest = fingerprint(re.sub(r'\?[^"]*X-Amz-[^"]*', "", json.dumps(arguments)))
    job = Job(root, name, digest)
    if read_json(job.state).get("digest") != digest:
        job.end()
    if not is_locked(job.lock):
        _detach(job, lambda: work(job, **arguments))
    beat = 0.0
    while is_locked(job.lock):
        if time.monotonic() - beat >= _BEAT:
            beat = time.monotonic()
            send(progress=read_json(job.state).get("progress"))
        time.sleep(0.01)
    state = read_json(job.state)
    if "result" in state:
        return state["result"]
    full = shutil.disk_usage(root).free < 1 << 20
    lost = "No space left on device." if full else "The job was killed before it finished."
    raise HostError(state.get("error", lost), tail(job.log))


def detach(work: Callable[[], object], output: int | None = None) -> None:
    """Do the work in a fork that outlives the connection. It shares the caller's file locks."""
    if os.fork():
        return
    try:
        os.setsid()
        nothing = os.open(os.devnull, os.O_RDWR)
        for stream, to in enumerate((nothing, output or nothing, output or nothing)):
            os.dup2(to, stream)
        work()
    finally:
        os._exit(0)


def _detach(job: Job, work: Callable[[], Any]) -> None:
    def to_its_end() -> None:
        try:
            if shared_files.is_shared(job.root):
                threading.Thread(target=_end_when_asked, args=[job], daemon=True).start()
            job.save()
            job.save(result=work())
        except (LlamaliftError, OSError) as error:
            job.save(error=str(error))
        except Exception as error:
            traceback.print_exc()
            job.save(error=f"Unexpected {type(error).__name__}.")
        finally:
            sys.stdout.flush()

    with job.lock.open("a") as lock, job.log.open("w") as log:
        fcntl.flock(lock, fcntl.LOCK_EX)
        job.state.unlink(missing_ok=True)
        job.stop.unlink(missing_ok=True)
        detach(to_its_end, log.fileno())


def _end_when_asked(job: Job) -> None:
    while not job.stop.exists():
        time.sleep(1)
    os.killpg(0, signal.SIGTERM)
