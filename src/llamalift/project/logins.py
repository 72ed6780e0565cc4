"""The SSH key of a rented machine, for work that has to do without Pulumi."""

from llamalift.debug import suppress
from llamalift.project.keys import public_key
from llamalift.project.project import Project
from llamalift.values.machine import Machine


def known_key(project: Project, machine: Machine) -> str | None:
    """The project's own, or the one that `ssh` or `connect` saved for a colleague's machine."""
    for name in ("id_ed25519", f"{machine.label}.key"):
        with suppress(OSError, ValueError):
            key = (project.state / "ssh" / name).read_text()
            if public_key(key) == machine.public_key:
                return key
    return None
