"""The tunnel to a stack's server: OpenSSH, started again when it ends or the machine changes."""

import fcntl
import json
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from llamalift.debug import suppress
from llamalift.errors import BadInput, LlamaliftError
from llamalift.files import await_unlocked, is_locked, read_json, write_whole
from llamalift.onhost.server.lifecycle import is_free
from llamalift.onhost.system import open_files
from llamalift.project import records
from llamalift.project.project import Project
from llamalift.remote.host import Unreachable
from llamalift.remote.host_keys import ACCEPT_VARIABLE
from llamalift.signals import handling_stop_signals
from llamalift.targets.access import ssh_command
from llamalift.values.machine import Machine

# After so long the host has given the connection up, and OpenSSH would take as long to notice.
_SLEPT_SECONDS = 30


class Tunnel:
    """At most one for each stack. Its process holds the lock of a file that names its ports."""

    def __init__(self, project: Project, stack: str) -> None:
        self.project, self.stack = project, stack
        self.file: Path = project.state / "tunnels" / f"{stack}.json"

    def ports(self) -> tuple[int, int] | None:
        """Local and remote, when it is open."""
        found = read_json(self.file) if is_locked(self.file) else {}
        return (found["local"], found["remote"]) if found else None

    def close(self) -> bool:
        pid = read_json(self.file).get("pid") if is_locked(self.file) else None
        if pid:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
            await_unlocked(self.file, 10)
        return bool(pid)

    def run(
        self,
        machine: Machine,
        key: str,
        ports: tuple[int, int],
        on_open: Callable[[], None],
        on_news: Callable[[str], None],
    ) -> None:
        """Keep the tunnel open until this process is told to end."""
        self.file.parent.mkdir(parents=True, exist_ok=True)
        (local, remote), ssh = ports, None
        with (
            self.file.open("a") as file,
            suppress(KeyboardInterrupt),
            handling_stop_signals(signal.default_int_handler),
        ):
            fcntl.flock(file, fcntl.LOCK_EX)

            def publish() -> None:
                file.truncate(0)
                json.dump({"pid": os.getpid(), "local": local, "remote": remote}, file)
                file.flush()

            file.truncate(0)
            try:
                ssh = self._forward(machine, key, local, remote)
                # The user accepted that one key, and not whichever turn up in the days to come.
                os.environ.pop(ACCEPT_VARIABLE, None)
                publish()
                on_open()
                said = None
                while True:
                    asleep = _pause(0.2 if ssh else 1)
                    now = records.find(self.project, self.stack, machine.name) or machine
                    port = self._saved().get("remote", remote)
                    moved = (*_place(now), port) != (*_place(machine), remote)
                    if ssh and (ssh.poll() is not None or moved or asleep):
                        _end(ssh)
                        ssh = None
                        on_news("The tunnel is down, and is being opened again.")
                    machine, remote = now, port
                    if ssh is None and machine.ready:
                        try:
                            ssh, said = self._forward(machine, key, local, remote), None
                        except LlamaliftError as error:
                            if said != (said := str(error)):
                                on_news(f"Still trying: {error}")
                            continue
                        publish()
                        on_news(f"The tunnel is open again, to {machine.address}.")
            finally:
                if ssh:
                    _end(ssh)

    @contextmanager
    def borrowed(self, machine: Machine, key: str, remote: int) -> Iterator[int]:
        """A local port that leads to the server: the open tunnel's, or one for this block."""
        if machine.cloud == "local":
            yield remote
        elif (ports := self.ports()) and ports[1] == remote and not is_free(ports[0]):
            yield ports[0]
        else:
            with socket.create_server(("127.0.0.1", 0)) as unused:
                local = unused.getsockname()[1]
            ssh = self._forward(machine, key, local, remote)
            try:
                yield local
            finally:
                _end(ssh)

    def choose_port(self, asked: int | None, remote: int) -> tuple[int, str | None]:
        """The port asked for, the stack's usual one or the next free one; and what to tell.

        The choice is remembered, since clients' settings name it. `remote` is the stack file's.
        """
        if asked and not is_free(asked):
            raise BadInput(
                f"Port {asked} on this computer is in use. Stop what listens there, or choose "
                "another with --port."
            )
        saved = self._saved()
        usual = saved.get("local") if saved.get("asked") or saved.get("for") == remote else None
        others = (read_json(path) for path in self.file.parent.glob("*.port"))
        taken = {each.get("local") for each in others if each != saved}
        nearby = (port for port in range(remote, min(remote + 100, 65536)) if port not in taken)
        port = asked or next(filter(is_free, [*filter(None, [usual]), *nearby]), None)
        if port is None:
            raise LlamaliftError(f"No port from {remote} up is free. Choose one with --port.")
        if usual and not asked:
            self._save(remote=remote)
            return port, None if port == usual else (
                f"Port {usual}, where this stack usually is, is in use by another program, so the "
                f"tunnel takes {port}. Clients that were set up before still point to {usual}."
            )
        self._save(**{"local": port, "asked": bool(asked), "for": remote, "remote": remote})
        if asked or port == remote:
            return port, None
        why = "belongs to another stack" if remote in taken else "is in use"
        return port, f"Port {remote} on this computer {why}, so the tunnel takes {port}."

    def follow(self, remote: int) -> None:
        """Have an open tunnel lead to this port of the host."""
        if self._saved().get("remote") not in (None, remote):
            self._save(remote=remote)

    def _saved(self) -> dict[str, Any]:
        return read_json(self.file.with_suffix(".port"))

    def _save(self, **changes: object) -> None:
        content = json.dumps({**self._saved(), "format": 1, **changes})
        write_whole(self.file.with_suffix(".port"), content)

    def _forward(
        self, machine: Machine, key: str, local: int, remote: int
    ) -> "subprocess.Popen[bytes]":
        if not is_free(local):
            raise LlamaliftError(f"Another program has taken port {local} on this computer.")
        options = ["-N", "-o", "BatchMode=yes", "-o", "ExitOnForwardFailure=yes"]
        forward = ["-L", f"127.0.0.1:{local}:{machine.listens_on}:{remote}", "llamalift"]
        argv = [*ssh_command(self.project, machine, key), *options, *forward]
        open_files.raise_limit()
        ssh = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
        try:
            while ssh.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", local), 1):
                    return ssh
                time.sleep(0.05)
        except BaseException:
            _end(ssh)
            raise
        raise Unreachable(f"OpenSSH could not open the tunnel (exit code {ssh.returncode}).")


def _place(machine: Machine) -> tuple[object, ...]:
    return machine.id, machine.address, machine.listens_on


def _pause(seconds: float) -> bool:
    """Returns whether the computer slept meanwhile, which only the wall clock shows."""
    before = time.time()
    time.sleep(seconds)
    return time.time() - before > _SLEPT_SECONDS


def _end(ssh: "subprocess.Popen[bytes]") -> None:
    ssh.terminate()
    try:
        ssh.wait(2)
    except subprocess.TimeoutExpired:
        ssh.kill()
        ssh.wait()
