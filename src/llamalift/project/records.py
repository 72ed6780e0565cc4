"""Launch records: what we may be paying for, known without Pulumi.

Each is kept twice, in the state folder and in the checkout, so that either can be lost.
"""

from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from llamalift.files import fingerprint, write_whole
from llamalift.project.project import Project, abandoned_states
from llamalift.values.machine import Machine


def save(project: Project, machine: Machine) -> Machine:
    first, second = _paths(project, machine)
    write_whole(first, machine.model_dump_json(indent=1))
    with suppress(OSError):
        write_whole(second, machine.model_dump_json(indent=1))
    return machine


def forget(project: Project, machine: Machine) -> None:
    for path in reversed(_paths(project, machine)):
        path.unlink(missing_ok=True)


def load(project: Project, stack: str | None = None) -> list[Machine]:
    if project.known_id() is None:
        return []
    found: dict[str, Machine] = {}
    for folder in reversed(_folders(project)):
        found |= _read(folder)
    return [machine for machine in found.values() if stack in (None, machine.stack)]


def find(project: Project, stack: str, name: str) -> Machine | None:
    return next((machine for machine in load(project, stack) if machine.name == name), None)


def orphans() -> list[Machine]:
    """Rented machines of projects whose checkout is gone."""
    machines = [m for state in abandoned_states() for m in _read(state / "machines").values()]
    return [machine for machine in machines if machine.offer and machine.id]


def _read(folder: Path) -> dict[str, Machine]:
    found = {}
    for path in sorted(folder.glob("*.json")):
        with suppress(OSError, ValidationError):
            found[path.name] = Machine.model_validate_json(path.read_bytes())
    return found


def _folders(project: Project) -> list[Path]:
    return [project.state / "machines", project.private / "machines" / project.id]


def _paths(project: Project, machine: Machine) -> list[Path]:
    name = f"{machine.stack}-{fingerprint(machine.name, 8)}.json"
    return [folder / name for folder in _folders(project)]
