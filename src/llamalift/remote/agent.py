"""Calling the agent, which is what runs on the host."""

import base64
import copy
import hashlib
import io
import itertools
import json
import logging
import threading
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from llamalift import debug
from llamalift.errors import Cancelled, LlamaliftError
from llamalift.onhost.runtime import bootstrap
from llamalift.onhost.runtime.calls import Marked, encode_request, name_of
from llamalift.onhost.runtime.serve import ANSWERED
from llamalift.onhost.runtime.wire import MARK, Failure, HostError, decode_error
from llamalift.onhost.system.operations import ROOT_PREFIX
from llamalift.remote.agent_pool import AgentPool, pool_for
from llamalift.remote.host import Host, Unreachable, local_folder
from llamalift.values.progress import Progress, Report, ignore

if TYPE_CHECKING:
    from llamalift.onhost.runtime.calls import Call
    from llamalift.onhost.system.operations import OperationFunction

P = ParamSpec("P")
T = TypeVar("T")

logger = logging.getLogger(__name__)

_PACKED = (
    "debug.py",
    "errors.py",
    "files.py",
    "onhost/**/*.py",
    "proof/__init__.py",
    "proof/ending.py",
    "proof/lines.py",
    "proof/log.py",
)
_AS_ROOT = ["sh", "-c", '[ "$(id -u)" = 0 ] || exec sudo -n "$@"; exec "$@"', "sh"]


@cache
def _read_members() -> dict[str, str]:
    """Return the text of each of the agent's files, by its name on the host."""
    package = Path(__file__).parents[1]
    members = {"__main__.py": bootstrap.MAIN, "llamalift/__init__.py": ""}
    for path in sorted(path for pattern in _PACKED for path in package.glob(pattern)):
        # A Mac's own Python is 3.9, which cannot evaluate these annotations.
        text = "from __future__ import annotations\n" + path.read_text("utf-8")
        members[f"llamalift/{path.relative_to(package)}"] = text
    return members


@cache
def _folder_name() -> str:
    """Return the name of the agent's folder, which is the same for the same source."""
    digest = hashlib.sha256()
    for name, text in _read_members().items():
        digest.update(f"{name}\0{text}\0".encode())
    return f"agent-{digest.hexdigest()[:12]}"


@cache
def zipapp() -> bytes:
    """Return the agent's code as a zip archive."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in _read_members().items():
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


class Agent:
    """Runs the marked functions of `llamalift.onhost` on one host, in one stack's folder."""

    def __init__(
        self,
        host: Host,
        label: str,
        reconnect_seconds: float = 0,
        folder: str | None = None,
        login: "Agent | None" = None,
    ) -> None:
        """Prepare the calls, without reaching the host yet.

        `reconnect_seconds` is how long to go on reconnecting when the connection breaks. `folder`
        is the stack's, where that is not the usual one. A Slurm job has a second agent on the
        `login` node.
        """
        self.host = host
        self.label = label
        self.reconnect_seconds = reconnect_seconds
        self.root = ""
        """The stack's folder on the host, once the agent is installed."""
        self.holds: list[str] = []
        """What that folder held when the agent was installed."""
        self.on_private_host = False
        """The host's owner is a stranger, who can read all that is sent there."""
        self.cancel = threading.Event()
        """Once it is set, each call raises `Cancelled`."""
        if not folder and host.is_local:
            folder = str(local_folder(label))
        self._folder = folder
        self._login = login
        self._is_root = False
        self._pool: AgentPool | None = None
        self._was_found = False

    @property
    def program(self) -> str:
        """The agent's folder on the host, which Python runs."""
        return f"{self.root}/{_folder_name()}"

    def install(self, *, create: bool = True) -> bool:
        """Put the agent in the stack's folder, and return whether the host has that folder."""
        if self._was_found:
            return True
        logger.debug("installing the agent")
        return self._bootstrap(base64.b64encode(zipapp()).decode(), create=create)

    def find(self, modules: Sequence[str] = ()) -> bool:
        """Return whether the host has this agent already. If so, `install` has nothing to send.

        Within `reusing_processes` the agent then imports `modules`, and waits for the first call.
        """
        logger.debug("looking for the agent")
        self._was_found = self._bootstrap(None, create=False, pool=self._pool, modules=modules)
        return self._was_found

    def _bootstrap(
        self,
        code: str | None,
        *,
        create: bool,
        pool: AgentPool | None = None,
        modules: Sequence[str] = (),
    ) -> bool:
        request: bootstrap.InstallRequest = {
            "mark": MARK,
            "answered": ANSWERED,
            "label": self.label,
            "root": self._folder,
            "create": create,
            "name": _folder_name(),
            "files": list(_read_members()),
            "code": code,
            "modules": list(modules),
        }
        argv = [self.host.python, "-I", "-c", bootstrap.INSTALL]
        line = json.dumps(request).encode() + b"\n"
        found: bootstrap.Installation = self._exchange(argv, [line], pool=pool)
        self.root = found["root"]
        self.holds = found["holds"]
        self._is_root = found["admin"]
        return bool(self.root)

    def reach_online(self) -> "Agent":
        """Return the agent that downloads for this one, since compute nodes are often offline."""
        if (login := self._login) is None:
            return self
        login.cancel = self.cancel
        login.reconnect_seconds = self.reconnect_seconds
        if not login.root:
            login.install()
        return login

    def through(self, host: Host) -> "Agent":
        """Return this agent as reached another way, where each call has a process of its own."""
        other = copy.copy(self)
        other.host = host
        other._pool = None
        return other

    @contextmanager
    def reusing_processes(self) -> Iterator[None]:
        """Let the calls in this block share a few processes on the host, which is quicker."""
        self._pool = pool = pool_for(self.host)
        try:
            yield
        finally:
            self._pool = None
            if pool:
                pool.close()

    def call(self, function: "Call[P, T]", /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a call on the host and return its result. It is repeated if the connection breaks."""
        return self.call_with_progress(function, ignore)(*args, **kwargs)

    def call_with_progress(self, function: "Call[P, T]", report: Report) -> Callable[P, T]:
        """Return a function that does as `call` does, and passes on the call's progress."""
        once = self.call_once(function, report=report)
        return lambda *args, **kwargs: self.persist(lambda: once(*args, **kwargs), report)

    def call_once(
        self,
        function: "Call[P, T]",
        *,
        report: Report = ignore,
        payload: Iterable[bytes] = (),
        on_data: Callable[[bytes], None] | None = None,
    ) -> Callable[P, T]:
        """Return a function that runs the call, and raises `Unreachable` if the connection breaks.

        The call can read `payload` from its standard input, and `on_data` gets what it sends.
        """

        def run(*args: P.args, **kwargs: P.kwargs) -> T:
            request = _encode(function, self.root, _by_name(function, args, kwargs))
            as_root = function.marks.as_root
            result: T = self._ask(request, report, payload, on_data, as_root=as_root)
            return result

        return run

    def call_from_memory(
        self, function: "Call[P, T]", *, folder: str | None = None
    ) -> Callable[P, T]:
        """Return a function that does as `call` does, without installing the agent.

        That is for a host whose disk may refuse any write. `folder` replaces the stack's.
        """
        root = folder or self._folder or ""
        argv = [self.host.python, "-I", "-B", "-c", bootstrap.FROM_MEMORY]
        if function.marks.as_root:
            argv = [*_AS_ROOT, *argv]

        def run(*args: P.args, **kwargs: P.kwargs) -> T:
            request = _encode(function, root, _by_name(function, args, kwargs))
            stdin = [base64.b64encode(zipapp()) + b"\n", request]
            result: T = self.persist(lambda: self._exchange(argv, stdin), ignore)
            return result

        return run

    def start(
        self, function: "OperationFunction[P, T]", *, name: str, report: Report
    ) -> Callable[P, T]:
        """Return a function that starts the operation under this name, and waits for its result.

        One that runs under the name with the same arguments is followed instead, also after a
        broken connection. One with other arguments is ended first.
        """
        as_root = function.marks.as_root
        assert as_root == name.startswith(ROOT_PREFIX), "the name tells others not to cut it"

        def run(*args: P.args, **kwargs: P.kwargs) -> T:
            request = _encode(function, self.root, _by_name(function, args, kwargs), name)
            result: T = self.persist(lambda: self._ask(request, report, as_root=as_root), report)
            return result

        return run

    def persist(self, work: Callable[[], T], report: Report) -> T:
        """Do work that is safe to repeat, over a connection that may break."""
        deadline = None
        while True:
            started = time.monotonic()
            try:
                return work()
            except Unreachable as error:
                # Work that lasted this long had a good connection, so this is a new break.
                if deadline is None or time.monotonic() - started > self.reconnect_seconds:
                    deadline = time.monotonic() + self.reconnect_seconds
                if time.monotonic() >= deadline:
                    raise
                debug.log_swallowed(error)
            report(Progress("connection lost, reconnecting"))
            if self.cancel.wait(1):
                raise Cancelled

    def _ask(
        self,
        request: bytes,
        report: Report,
        payload: Iterable[bytes] = (),
        on_data: Callable[[bytes], None] | None = None,
        *,
        as_root: bool,
    ) -> Any:
        """Send one request to the installed agent."""
        argv = [self.host.python, "-I", self.program]
        if as_root and not self._is_root:
            # Bytecode that root wrote could not be removed by the user.
            argv = ["sudo", "-n", argv[0], "-B", *argv[1:]]
        pool = None if as_root or payload else self._pool
        return self._exchange(argv, itertools.chain([request], payload), report, on_data, pool)

    def _exchange(
        self,
        argv: Sequence[str],
        stdin: Iterable[bytes],
        report: Report = ignore,
        on_data: Callable[[bytes], None] | None = None,
        pool: AgentPool | None = None,
    ) -> Any:
        """Run a command that speaks the agent's wire format, and return its result."""
        results = []
        failures: list[Failure] = []
        stray: list[str] = []

        def on_line(line: str) -> None:
            if self.cancel.is_set():
                raise Cancelled
            if not line.startswith(MARK):
                stray.append(line)
                return
            try:
                message = json.loads(line.removeprefix(MARK))
            except ValueError as error:  # the connection broke in the middle of it
                debug.log_swallowed(error)
                return
            for text in message.get("debug", ()):
                logger.debug("on the host, %s", text)
            if progress := message.get("progress"):
                report(Progress(**progress))
            if on_data and "data" in message:
                on_data(base64.b64decode(message["data"]))
            if "error" in message:
                failures.append(message)
            if "result" in message:
                results.append(message["result"])

        code = (pool or self.host).run(argv, stdin, on_line)
        if failures:
            raise decode_error(failures[-1])
        if results:
            return results[-1]
        if code == 127:
            raise LlamaliftError(
                "The host has no python3.", remedy="Install Python 3.9 or newer there."
            )
        raise HostError(f"The agent on the host ended with exit code {code}.", "\n".join(stray))


def _by_name(
    function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
) -> dict[str, object]:
    """Return the arguments by name. The caller's order stays, as an operation's digest has it."""
    names = list(signature(function).parameters)[1:]
    return {**dict(zip(names[: len(args)], args, strict=True)), **kwargs}


def _encode(
    function: Marked, root: str, arguments: Mapping[str, object], operation: str | None = None
) -> bytes:
    logger.debug("calling %s", name_of(function))
    return encode_request(
        function, root, arguments, operation=operation, debug=debug.is_on()
    ).encode()
