"""Pulumi's locks on a stack, and whether their holders live."""

import json
import os
import pwd
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from llamalift.debug import log_swallowed, suppress
from llamalift.errors import LlamaliftError
from llamalift.infra.driver.backend import backend_url
from llamalift.infra.driver.program import read_settings
from llamalift.project.project import Project
from llamalift.storage.stores import folder_of, store_at

_PROC = Path("/proc")
_SECONDS_TO_WRITE = 2


@dataclass(frozen=True)
class Holder:
    """The Pulumi process that a lock names."""

    pid: int
    computer: str
    user: str

    def is_local(self) -> bool:
        """Return whether it is this user's on this computer, since cloned machines share a name."""
        if self.computer != socket.gethostname():
            return False
        try:
            return self.user == pwd.getpwuid(os.getuid()).pw_name
        except KeyError:
            return self.user == os.environ.get("USER")

    def is_dead(self) -> bool:
        """Return whether it is known to have ended, which one on another computer never is."""
        if not self.is_local():
            return False
        try:
            os.kill(self.pid, 0)
        except (ProcessLookupError, PermissionError):
            return True  # the number is free, or another user's by now
        found = _process_by_proc(self.pid) or _process_by_ps(self.pid)
        if found is None:
            return False
        state, name = found
        # Nobody may have collected it yet, or its number may be another program's by now.
        return state.startswith("Z") or "pulumi" not in name


def _process_by_proc(pid: int) -> tuple[str, str] | None:
    """Return a process's state and its program's name, on Linux."""
    try:
        name, _, state = (_PROC / str(pid) / "stat").read_text(errors="replace").rpartition(") ")
    except OSError:
        return None
    return state, name


def _process_by_ps(pid: int) -> tuple[str, str] | None:
    """Return the same where there is no /proc. A Mac's ps gives the program's whole path."""
    argv = ["ps", "-ww", "-o", "stat=", "-o", "comm=", "-p", str(pid)]
    try:
        said = subprocess.run(argv, capture_output=True, text=True, errors="replace").stdout
    except OSError:
        return None
    state, _, program = said.strip().partition(" ")
    return (state, program.rpartition("/")[2]) if program else None


def read_holders(project: Project, stack: str) -> list[Holder]:
    """Return who holds the stack's lock. None is seen unless the backend is a folder or S3."""
    store = store_at(backend_url(project))
    if store is None:
        return []
    return [
        _parse_lock(content)
        for path, content in store.read(".pulumi/locks", fresh=True).items()
        if path.split("/")[-3:-1] == [str(read_settings(project).get("name", "")), stack]
    ]


def is_busy(project: Project, stack: str) -> bool:
    """Return whether another Pulumi, not known to be dead, is changing the stack."""
    clear_half_written(project)
    return any(not holder.is_dead() for holder in read_holders(project, stack))


def _parse_lock(content: bytes) -> Holder:
    with suppress(ValueError, KeyError, TypeError):
        lock = json.loads(content)
        return Holder(int(lock["pid"]), lock["hostname"], lock.get("username", ""))
    return Holder(0, "an unknown computer", "someone")


def clear_half_written(project: Project) -> None:
    """Delete the lock files that Pulumi did not finish, as on a full disk.

    It writes each under a temporary name and then renames it, so these hold no lock. Yet it takes
    any file in their folder for one.
    """
    try:
        folder = folder_of(backend_url(project))
    except (LlamaliftError, OSError) as error:
        log_swallowed(error)
        return
    if folder is None:
        return
    for path in folder.glob(".pulumi/locks/*/*/*/*"):
        with suppress(OSError):
            if _is_half_written(path):
                # Another Pulumi may be writing it at this moment.
                age = max(0, time.time() - path.stat().st_mtime)
                time.sleep(max(0, _SECONDS_TO_WRITE - age))
                if _is_half_written(path):
                    path.unlink()


def _is_half_written(path: Path) -> bool:
    is_temporary = not path.name.endswith((".json", ".json.attrs"))
    return is_temporary or not path.read_bytes().strip(b"\0")
