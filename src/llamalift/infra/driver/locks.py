"""Pulumi's locks on a stack, and whether their holders live."""

import json
import os
import pwd
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.infra.driver.backend import backend_url
from llamalift.project import team
from llamalift.project.project import Project
from llamalift.storage.stores import store_at

_PROC = Path("/proc")
_SECONDS_TO_WRITE = 2


@dataclass(frozen=True)
class Holder:
    pid: int
    computer: str
    user: str

    @property
    def here(self) -> bool:
        """Cloned machines share a name, so the user must be ours too."""
        if self.computer != socket.gethostname():
            return False
        try:
            return self.user == pwd.getpwuid(os.getuid()).pw_name
        except KeyError:
            return self.user == os.environ.get("USER")

    @property
    def dead(self) -> bool:
        """Of a process on another computer we cannot tell."""
        if not self.here:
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


def holders(project: Project, stack: str) -> list[Holder]:
    """None are seen on a backend that is neither a folder nor S3."""
    shelf, found = store_at(backend_url(project)), []
    for path, content in (shelf.read(".pulumi/locks", fresh=True) if shelf else {}).items():
        if path.split("/")[-3:-1] == [_project_name(project), stack]:
            try:
                lock = json.loads(content)
                found.append(Holder(int(lock["pid"]), lock["hostname"], lock.get("username", "")))
            except (ValueError, KeyError, TypeError):
                found.append(Holder(0, "an unknown computer", "someone"))
    return found


def clear_half_written(project: Project) -> None:
    """Delete the lock files that Pulumi did not finish, as on a full disk.

    It writes each under a temporary name and then renames it, so these hold no lock. Yet it takes
    any file in their folder for one.
    """
    try:
        folder = team.folder_of(backend_url(project))
    except (LlamaliftError, OSError):
        return
    for path in folder.glob(".pulumi/locks/*/*/*/*") if folder else ():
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


def _project_name(project: Project) -> str:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        return str(YAML(typ="safe", pure=True).load(project.root / "Pulumi.yaml")["name"])
    except (OSError, YAMLError, KeyError, TypeError):
        return ""
