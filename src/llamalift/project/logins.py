"""The SSH key of a rented machine, for work that has to do without Pulumi."""

from contextlib import suppress

from llamalift.files import write_whole
from llamalift.project.keys import public_key
from llamalift.project.project import Project
from llamalift.values.machine import Machine


def known_key(project: Project, machine: Machine) -> str | None:
    """The project's own, or the one that was remembered for a colleague's machine."""
    for name in ("id_ed25519", f"{machine.label}.key"):
        with suppress(OSError, ValueError):
            key = (project.state / "ssh" / name).read_text()
            if public_key(key) == machine.public_key:
                return key
    return None


def remember_key(project: Project, machine: Machine, key: str | None) -> None:
    if key and machine.offer and not known_key(project, machine):
        write_whole(project.state / "ssh" / f"{machine.label}.key", key, 0o600)
