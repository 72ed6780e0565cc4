"""The tunnel to a stack's server: OpenSSH, started again when it ends or the machine changes."""

import fcntl
import json
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from llamalift.errors import BadInput, LlamaliftError
from llamalift.files import await_unlocked, is_locked, read_json
from llamalift.onhost.server import is_free
from llamalift.project import records
from llamalift.project.access import ssh_command
from llamalift.project.project import Project
from llamalift.provision.host import Unreachable
from llamalift.provision.host_keys import ACCEPT_VARIABLE
from llamalift.values.machine import Machine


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
        self, machine: Machine, key: str, local: int, remote: int, on_open: Callable[[], None]
    ) -> None:
        """Keep the tunnel open until this process is told to end."""
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        signal.signal(signal.SIGHUP, signal.default_int_handler)
        self.file.parent.mkdir(parents=True, exist_ok=True)
        ssh = None
        with self.file.open("a") as file, suppress(KeyboardInterrupt):
            fcntl.flock(file, fcntl.LOCK_EX)
            file.truncate(0)
            try:
                ssh = self._forward(machine, key, local, remote)
                # The user accepted that one key, and not whichever turn up in the days to come.
                os.environ.pop(ACCEPT_VARIABLE, None)
                json.dump({"pid": os.getpid(), "local": local, "remote": remote}, file)
                file.flush()
                on_open()
                while True:
                    time.sleep(0.2 if ssh else 1)
                    now = records.find(self.project, self.stack, machine.name) or machine
                    if ssh and (ssh.poll() is not None or now.id != machine.id):
                        _end(ssh)
                        ssh = None
                    machine = now
                    if ssh is None and machine.ready:
                        with suppress(LlamaliftError):
                            ssh = self._forward(machine, key, local, remote)
            finally:
                if ssh:
                    _end(ssh)

    def _forward(
        self, machine: Machine, key: str, local: int, remote: int
    ) -> "subprocess.Popen[bytes]":
        options = ["-N", "-o", "BatchMode=yes", "-o", "ExitOnForwardFailure=yes"]
        forward = ["-L", f"127.0.0.1:{local}:127.0.0.1:{remote}", "llamalift"]
        argv = [*ssh_command(self.project, machine, key), *options, *forward]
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


def choose_port(asked: int | None, remote: int) -> int:
    """The port asked for; else the server's own number, or the next free one after it."""
    if asked and not is_free(asked):
        raise BadInput(f"Port {asked} on this computer is in use. Choose another with --port.")
    candidates = [asked] if asked else range(remote, min(remote + 100, 65536))
    if (port := next(filter(is_free, candidates), None)) is None:
        raise LlamaliftError(f"No port from {remote} up is free. Choose one with --port.")
    return port


def _end(ssh: "subprocess.Popen[bytes]") -> None:
    ssh.terminate()
    ssh.wait()
