"""Long work that outlives the connection which started it.

An operation is a detached fork that holds jobs/NAME.lock, and writes jobs/NAME.log and
jobs/NAME.json. Asking for one that is running follows it. Secrets stay in the fork's memory.
"""

import fcntl
import json
import logging
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, overload

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError, Unexpected
from llamalift.files import fingerprint, is_locked, read_json
from llamalift.onhost.runtime.calls import Marked, Marks, call, mark
from llamalift.onhost.runtime.wire import Failure, HostError, decode_error, encode_error, send
from llamalift.onhost.system import shared_files
from llamalift.onhost.system.paths import Paths
from llamalift.onhost.system.shell import environment, tail

_BEAT = 0.25
_TIME_TO_END = 10
ROOT_PREFIX = "apt-"
"""The operations that run as root, and no others, have a name that starts with this."""

logger = logging.getLogger(__name__)


class Operation:
    """One operation's files, through which it reports and through which others follow or end it."""

    def __init__(self, root: Path, name: str, digest: str = "") -> None:
        self.root = root
        folder = Paths(root).jobs
        self.lock = folder / f"{name}.lock"
        self.log = folder / f"{name}.log"
        self.state = folder / f"{name}.json"
        self.stop = self.lock.with_suffix(".stop")
        """Asks an operation on another of a cluster's login nodes to end."""
        self._node = os.uname().nodename if shared_files.is_shared(root) else None
        self._digest = digest
        self._saved_at = 0.0

    def save(self, **state: object) -> None:
        """Replace the state file, which also says which process this is."""
        temporary = self.state.with_suffix(".new")
        own = {"pid": os.getpid(), "node": self._node, "digest": self._digest}
        temporary.write_text(json.dumps({**own, **state}))
        os.replace(temporary, self.state)

    def say(self, text: str) -> None:
        """Report what the operation is doing or waiting for."""
        self.save(progress={"text": text[:200]})

    def progress(self, text: str, done: int | None = None, total: int | None = None) -> None:
        """Report as `say` does, for callers that come back many times a second."""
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
        """Return whether any operation is inside `fetching`."""
        return any(is_locked(claim) for claim in self.lock.parent.glob("*.link"))

    def attempt(
        self,
        argv: Sequence[str],
        env: Mapping[str, str] | None = None,
        on_line: Callable[[str], None] | None = None,
    ) -> tuple[int, str]:
        """Run a command into the log, and return its exit code and output."""
        logger.debug("running %s", Path(argv[0]).name)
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
        """Run a command into the log, and raise if it fails."""
        if code := self.attempt(argv, env)[0]:
            raise HostError(f"{Path(argv[0]).name} failed with exit code {code}.")

    def end(self) -> None:
        """Stop the operation, but wait for one that runs apt: a cut dpkg damages the host."""
        deadline = time.monotonic() + _TIME_TO_END
        while is_locked(self.lock):
            state = read_json(self.state)
            # A user's job may ignore the polite request.
            sent = signal.SIGTERM if time.monotonic() < deadline else signal.SIGKILL
            if self._node and state.get("node") not in (None, self._node):
                self.stop.touch()
            elif state.get("pid") and not self.lock.stem.startswith(ROOT_PREFIX):
                with suppress(ProcessLookupError):
                    os.killpg(state["pid"], sent)
            send(progress={"text": f"waiting for the earlier {self.lock.stem} job to end"})
            time.sleep(_BEAT)


if TYPE_CHECKING:  # Python 3.9 has no ParamSpec.
    from typing import Concatenate, ParamSpec

    P = ParamSpec("P")
    R = TypeVar("R", covariant=True)

    class OperationFunction(Marked, Protocol[P, R]):
        """A function that `operation` has marked."""

        def __call__(self, operation: Operation, /, *args: P.args, **kwargs: P.kwargs) -> R:
            """Run it here, as a part of another operation."""

    class _MarksOperation(Protocol):
        def __call__(
            self, function: Callable[Concatenate[Operation, P], R], /
        ) -> OperationFunction[P, R]: ...


@overload
def operation(
    function: "Callable[Concatenate[Operation, P], R]", /
) -> "OperationFunction[P, R]": ...
@overload
def operation(*, as_root: bool) -> "_MarksOperation": ...
def operation(function: Any = None, /, *, as_root: bool = False) -> Any:
    """Mark a function that takes an `Operation` first, so that `Agent.start` can ask for it.

    Run twice, it must come to the same end.
    """
    return mark(function, Marks(detached=True, as_root=as_root))


@call
def list_running(root: Path) -> list[str]:
    """Return the names of the operations, copies and users' jobs that are running."""
    return [lock.stem for lock in Paths(root).jobs.glob("*.lock") if is_locked(lock)]


@call
def end(root: Path, name: str) -> None:
    """End the operation of this name if it runs, and wait until it has ended."""
    Operation(root, name).end()


def run(
    root: Path, name: str, work: Callable[..., object], arguments: Mapping[str, object]
) -> object:
    """Start the operation unless it runs with these arguments, and follow it to its result."""
    # The same download is signed anew for each caller.
    digest = fingerprint(re.sub(r'\?[^"]*X-Amz-[^"]*', "", json.dumps(arguments)))
    followed = Operation(root, name, digest)
    if read_json(followed.state).get("digest") != digest:
        followed.end()
    if not is_locked(followed.lock):
        _start(followed, lambda: work(followed, **arguments))
    beat = 0.0
    while is_locked(followed.lock):
        if time.monotonic() - beat >= _BEAT:
            beat = time.monotonic()
            send(progress=read_json(followed.state).get("progress"))
        time.sleep(0.01)
    state = read_json(followed.state)
    if "result" in state:
        return state["result"]
    full = shutil.disk_usage(root).free < 1 << 20
    lost = "No space left on device." if full else "The job was killed before it finished."
    failure: Failure = {
        "error": state.get("error", lost),
        "log": tail(followed.log),
        "error_class": state.get("error_class", ""),
        "attributes": state.get("attributes", {}),
    }
    raise decode_error(failure)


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


def _start(operation: Operation, work: Callable[[], object]) -> None:
    def run_and_save() -> None:
        try:
            if shared_files.is_shared(operation.root):
                threading.Thread(target=_end_when_asked, args=[operation], daemon=True).start()
            operation.save()
            operation.save(result=work())
        except (LlamaliftError, OSError) as error:
            failure = encode_error(error)
            failure.pop("log", None)  # the caller gets the operation's own
            operation.save(**failure)
        except Exception as error:
            operation.save(error=str(Unexpected(error)))
        finally:
            sys.stdout.flush()

    with operation.lock.open("a") as lock, operation.log.open("w") as log:
        fcntl.flock(lock, fcntl.LOCK_EX)
        operation.state.unlink(missing_ok=True)
        operation.stop.unlink(missing_ok=True)
        detach(run_and_save, log.fileno())


def _end_when_asked(operation: Operation) -> None:
    while not operation.stop.exists():
        time.sleep(1)
    os.killpg(0, signal.SIGTERM)
