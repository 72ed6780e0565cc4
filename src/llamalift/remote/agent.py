"""Calling the agent, which is what runs on the host."""

import base64
import hashlib
import io
import itertools
import json
import threading
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from llamalift.errors import Cancelled, LlamaliftError
from llamalift.onhost.runtime.wire import MARK, HostError
from llamalift.remote.agent_pool import Standby, standby_on
from llamalift.remote.host import Host, Unreachable, local_folder
from llamalift.values.progress import Progress, Report, ignore

T = TypeVar("T")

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

# Finds our folder and unpacks the agent in it, so that Python compiles it only once.
# Root's folder is outside its home, which the server, running unprivileged, could not enter.
_INSTALL = """\
import base64, io, json, os, shutil, sys, zipfile
ask = json.load(sys.stdin)
def answer(**what): print("\\n" + ask["mark"] + json.dumps(what)); sys.exit()
if sys.version_info < (3, 9): answer(error="The host needs Python 3.9 or newer as python3.")
admin = os.geteuid() == 0
home = "/var/lib/llamalift" if admin else os.path.expanduser("~/.llamalift")
root = ask["root"] or os.path.join(home, ask["label"])
if not (ask["create"] or os.path.isdir(root)): answer(result={"root": "", "admin": admin})
agent = os.path.join(root, ask["name"])
code = zipfile.ZipFile(io.BytesIO(base64.b64decode(ask["code"])))
def whole(): return all(os.path.exists(os.path.join(agent, name)) for name in code.namelist())
if not whole():
    os.umask(0o022)
    os.makedirs(root, 0o755 if admin else 0o700, exist_ok=True)
    part = "%s.%s" % (agent, os.urandom(4).hex())
    code.extractall(part)
    # A cluster purges old files one by one.
    if os.path.isdir(agent) and not whole(): shutil.rmtree(agent, ignore_errors=True)
    try: os.rename(part, agent)
    except OSError: shutil.rmtree(part)
os.makedirs(os.path.join(root, "jobs"), exist_ok=True)
answer(result={"root": root, "admin": admin, "holds": os.listdir(root)})
"""

# Imports the agent from the first line of its input, and so writes nothing on the host.
_FROM_MEMORY = """\
import base64, importlib.util, io, sys, zipfile
code = zipfile.ZipFile(io.BytesIO(base64.b64decode(sys.stdin.buffer.readline())))
class Importer:
    def find_spec(self, name, path=None, target=None):
        for ending, package in (".py", False), ("/__init__.py", True):
            file = name.replace(".", "/") + ending
            if name.split(".")[0] == "llamalift" and file in code.namelist():
                return importlib.util.spec_from_loader(name, self, origin=file, is_package=package)
    def create_module(self, spec): return None
    def exec_module(self, module):
        file = module.__spec__.origin
        exec(compile(code.read(file), file, "exec"), vars(module))
sys.meta_path.insert(0, Importer())
from llamalift.onhost.main import main
main()
"""


@cache
def zipapp() -> bytes:
    package = Path(__file__).parents[1]
    members = {
        "__main__.py": (
            "from llamalift.onhost import main\n"
            "from llamalift.onhost.runtime import serve\n"
            "serve.start(main.main)\n"
        ),
        "llamalift/__init__.py": "",
    }
    for path in sorted(path for pattern in _PACKED for path in package.glob(pattern)):
        # A Mac's own Python is 3.9, which cannot evaluate our annotations.
        text = "from __future__ import annotations\n" + path.read_text("utf-8")
        members[f"llamalift/{path.relative_to(package)}"] = text
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in members.items():
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


class Agent:
    def __init__(
        self,
        host: Host,
        label: str,
        reconnect_seconds: float = 0,
        folder: str | None = None,
        login: "Agent | None" = None,
    ) -> None:
        """`reconnect_seconds` is how long to go on reconnecting when the connection breaks.

        `folder` is the stack's, where that is not the usual one. A job on a cluster has a second
        agent on the `login` node.
        """
        self.host, self.label, self.reconnect_seconds, self._login = (
            host,
            label,
            reconnect_seconds,
            login,
        )
        self._folder = folder or (str(local_folder(label)) if host.is_local else None)
        self.root, self._is_root = "", False
        self.holds: list[str] = []
        """What our folder held when the agent was installed."""
        self._standby: Standby | None = None
        self.cancel = threading.Event()
        self._name = f"agent-{hashlib.sha256(zipapp()).hexdigest()[:12]}"

    @property
    def program(self) -> str:
        return f"{self.root}/{self._name}"

    @property
    def online(self) -> "Agent":
        """The one that downloads for this one, since compute nodes are often offline."""
        if (login := self._login) is None:
            return self
        login.cancel, login.reconnect_seconds = self.cancel, self.reconnect_seconds
        if not login.root:
            login.install()
        return login

    def install(self, create: bool = True) -> bool:
        """Returns whether our folder is on the host."""
        request = {
            "mark": MARK,
            "label": self.label,
            "root": self._folder,
            "create": create,
            "name": self._name,
            "code": base64.b64encode(zipapp()).decode(),
        }
        argv = [self.host.python, "-I", "-c", _INSTALL]
        found = self._exchange(argv, [json.dumps(request).encode()], ignore)
        self.root, self._is_root = found["root"], found["admin"]
        self.holds = found.get("holds", [])
        return bool(self.root)

    @contextmanager
    def staying(self) -> Iterator[None]:
        """For many calls in a row: over SSH, they share a few processes."""
        self._standby = standby = standby_on(self.host)
        try:
            yield
        finally:
            self._standby = None
            if standby:
                standby.close()

    def call(self, call: str, report: Report = ignore, /, **arguments: Any) -> Any:
        return self.persist(lambda: self.send(call, arguments, report), report)

    def call_from_memory(
        self, call: str, *, folder: str | None = None, sudo: bool = False, **arguments: Any
    ) -> Any:
        """Make a call without installing the agent, for a host whose disk may refuse any write."""
        request = {"root": folder or self._folder or "", "call": call, "arguments": arguments}
        stdin = [base64.b64encode(zipapp()) + b"\n", json.dumps(request).encode() + b"\n"]
        argv = [self.host.python, "-I", "-B", "-c", _FROM_MEMORY]
        if sudo:
            argv = ["sh", "-c", '[ "$(id -u)" = 0 ] || exec sudo -n "$@"; exec "$@"', "sh", *argv]
        return self.persist(lambda: self._exchange(argv, stdin, ignore), ignore)

    def job(self, name: str, call: str, report: Report, /, **arguments: Any) -> Any:
        """Start a job, or follow it if it runs already. Those named apt-* run as root."""
        sudo = name.startswith("apt-")
        return self.persist(lambda: self.send(call, arguments, report, job=name, sudo=sudo), report)

    def send(
        self,
        call: str,
        arguments: dict[str, Any],
        report: Report = ignore,
        job: str | None = None,
        sudo: bool = False,
        payload: Iterable[bytes] = (),
        on_data: Callable[[bytes], None] | None = None,
    ) -> Any:
        request = {"root": self.root, "call": call, "job": job, "arguments": arguments}
        argv = [self.host.python, "-I", self.program]
        if sudo and not self._is_root:
            # Bytecode that root wrote could not be removed by the user.
            argv = ["sudo", "-n", argv[0], "-B", *argv[1:]]
        stdin = itertools.chain([json.dumps(request).encode() + b"\n"], payload)
        standby = None if sudo or payload else self._standby
        return self._exchange(argv, stdin, report, on_data, standby)

    def persist(self, work: Callable[[], T], report: Report) -> T:
        """Do work that is safe to repeat, over a connection that may break."""
        deadline = None
        while True:
            started = time.monotonic()
            try:
                return work()
            except Unreachable:
                # Work that lasted this long had a good connection, so this is a new break.
                if deadline is None or time.monotonic() - started > self.reconnect_seconds:
                    deadline = time.monotonic() + self.reconnect_seconds
                if time.monotonic() >= deadline:
                    raise
            report(Progress("connection lost, reconnecting"))
            if self.cancel.wait(1):
                raise Cancelled

    def _exchange(
        self,
        argv: Sequence[str],
        stdin: Iterable[bytes],
        report: Report,
        on_data: Callable[[bytes], None] | None = None,
        standby: Standby | None = None,
    ) -> Any:
        answer: dict[str, Any] = {}
        stray: list[str] = []

        def on_line(line: str) -> None:
            if self.cancel.is_set():
                raise Cancelled
            if not line.startswith(MARK):
                stray.append(line)
                return
            try:
                message = json.loads(line.removeprefix(MARK))
            except ValueError:  # the connection broke in the middle of it
                return
            if progress := message.pop("progress", None):
                report(Progress(**progress))
            if on_data and "data" in message:
                on_data(base64.b64decode(message.pop("data")))
            answer.update(message)

        code = (standby or self.host).run(argv, stdin, on_line)
        if "error" in answer:
            raise HostError(answer["error"], answer.get("log", ""))
        if "result" in answer:
            return answer["result"]
        if code == 127:
            raise LlamaliftError("The host has no python3. Install Python 3.9 or newer there.")
        raise HostError(f"Our agent on the host ended with exit code {code}.", "\n".join(stray))
