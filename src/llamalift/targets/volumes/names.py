"""A volume's name, which says whose it is. Not every cloud has tags for volumes.

It reads `llamalift-STACK-PROJECT-PLACE-SERVER`, where the last three are digests. PROJECT is of the
project's id, which a team shares and which outlasts a move. PLACE is of this computer and the
checkout's folder, which outlast the loss of all state. Either one makes a volume the project's.
"""

import platform
import re

from llamalift.files import fingerprint
from llamalift.project.project import Project
from llamalift.values.machine import Volume

_NAME = re.compile(
    r"llamalift-(?P<stack>.+)-(?P<project>[0-9a-f]{8})-(?P<place>[0-9a-f]{8})-[0-9a-f]{4}"
)


def name_volume(project: Project, stack: str, server: str) -> str:
    """Return the name for a server's volume, in a form that every cloud takes."""
    marks = _mark_project(project.ensure_id(), stack), _mark_place(project, stack)
    return "-".join(["llamalift", shorten_stack(stack), *marks, _mark_server(server)])


def is_of_stack(volume: Volume, project: Project, stack: str) -> bool:
    """Return whether a volume belongs to one of the stack's servers."""
    parts = _NAME.fullmatch(volume.name)
    if parts is None:
        return False
    is_of_project = parts["project"] == _mark_project(project.known_id(), stack)
    return is_of_project or parts["place"] == _mark_place(project, stack)


def is_of_server(volume: Volume, server: str) -> bool:
    """Return whether one of a stack's volumes belongs to the server of that name."""
    return volume.name.endswith(f"-{_mark_server(server)}")


def stack_named_in(volume: Volume) -> str | None:
    """Return the shortened name of its stack, or None if llamalift did not name the volume."""
    parts = _NAME.fullmatch(volume.name)
    return parts["stack"] if parts else None


def shorten_stack(stack: str) -> str:
    """Return a stack's name as a volume's name holds it."""
    return re.sub(r"[^a-z0-9]", "-", stack.lower())[:24]


def _mark_project(project_id: str | None, stack: str) -> str:
    return fingerprint([project_id, stack], 8)


def _mark_place(project: Project, stack: str) -> str:
    return fingerprint([platform.node(), str(project.last_root), stack], 8)


def _mark_server(server: str) -> str:
    return fingerprint(server, 4)
