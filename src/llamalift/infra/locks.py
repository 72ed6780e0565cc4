"""Pulumi's locks on a stack, and whether their holders live."""

import json
import os
import pwd
import socket
from dataclasses import dataclass
from pathlib import Path

from llamalift.infra.backend import backend_url
from llamalift.project.project import Project
from llamalift.project.shelves import shelf_at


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
        except OSError as error:
            return isinstance(error, ProcessLookupError)
        try:
            name, _, rest = Path(f"/proc/{self.pid}/stat").read_text().rpartition(") ")
        except OSError:
            return False
        # Nobody may have collected it yet, or its number may be another program's by now.
        return rest.startswith("Z") or "pulumi" not in name


def holders(project: Project, stack: str) -> list[Holder]:
    """None are seen on a backend that is neither a folder nor S3."""
    shelf, found = shelf_at(backend_url(project)), []
    for path, content in (shelf.read(".pulumi/locks", fresh=True) if shelf else {}).items():
        if path.split("/")[-3:-1] == [_project_name(project), stack]:
            try:
                lock = json.loads(content)
                found.append(Holder(int(lock["pid"]), lock["hostname"], lock.get("username", "")))
            except (ValueError, KeyError, TypeError):
                found.append(Holder(0, "an unknown computer", "someone"))
    return found


def _project_name(project: Project) -> str:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        return str(YAML(typ="safe", pure=True).load(project.root / "Pulumi.yaml")["name"])
    except (OSError, YAMLError, KeyError, TypeError):
        return ""
