"""Launch records: what we may be paying for, known without Pulumi.

Each is kept in the state folder and in the checkout, so that either can be lost. With a team's
backend, those of rented machines are kept there too, and that copy counts.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from llamalift.errors import LlamaliftError
from llamalift.files import fingerprint
from llamalift.project.project import Abandoned, Project, all_projects
from llamalift.project.shelves import Folder, Shelf, shelf_at
from llamalift.values.machine import Machine, Tenure

T = TypeVar("T", Machine, Tenure)

_FOLDERS = {Machine: "machines", Tenure: "tenures"}
_SHARED = ".llamalift"


def save(project: Project, machine: Machine, strict: bool = False) -> Machine:
    """With `strict`, a team's backend that cannot be reached is an error. So too below."""
    _write(project, machine, machine, strict)
    return machine


def forget(project: Project, machine: Machine) -> None:
    folder, name = _FOLDERS[Machine], _name(machine)
    if (shared := _shared(project)) and machine.offer:
        with suppress(LlamaliftError, OSError):
            shared.delete(f"{_SHARED}/{folder}/{name}")
    for shelf in reversed(_own(project, folder)):
        shelf.delete(name)


def load(project: Project, stack: str | None = None, strict: bool = False) -> list[Machine]:
    if project.known_id() is None:
        return []
    found = _read_own(project, Machine)
    if (theirs := _read_shared(project, Machine, strict)) is not None:
        found = _merged(found, theirs, _read_shared(project, Tenure, strict) or {})
    return [machine for machine in found.values() if stack in (None, machine.stack)]


def find(project: Project, stack: str, name: str, strict: bool = False) -> Machine | None:
    return next((each for each in load(project, stack, strict) if each.name == name), None)


def orphans() -> list[Machine]:
    """Rented machines and Slurm jobs of projects whose checkout is gone."""
    projects = [project for project in all_projects() if isinstance(project, Abandoned)]
    machines = [each for project in projects for each in _read_own(project, Machine).values()]
    return [machine for machine in machines if machine.metered and machine.launched_at]


def tenures(project: Project, stack: str, strict: bool = False) -> list[Tenure]:
    if project.known_id() is None:
        return []
    found = _read_own(project, Tenure) | (_read_shared(project, Tenure, strict) or {})
    return [tenure for tenure in found.values() if tenure.machine.stack == stack]


def tenure_of(project: Project, machine: Machine, strict: bool = False) -> Tenure:
    known = tenures(project, machine.stack, strict)
    return next((each for each in known if is_same(each.machine, machine)), Tenure(machine=machine))


def note(project: Project, machine: Machine, strict: bool = False, **changes: Any) -> None:
    tenure = tenure_of(project, machine, strict)
    _write(project, machine, tenure.model_copy(update={"machine": machine, **changes}), strict)


def is_same(first: Machine, second: Machine) -> bool:
    """Whether both are of one launch."""
    if first.token or second.token:
        return first.token == second.token
    return (first.name, first.id) == (second.name, second.id)


def turn_file(project: Project, stack: str, name: str) -> Path:
    """Its lock is held while a stack is being given its machine."""
    return project.state / "turns" / f"{stack}-{fingerprint(name, 8)}"


def _merged(
    own: dict[str, Machine], theirs: dict[str, Machine], ends: dict[str, Tenure]
) -> dict[str, Machine]:
    found = dict(theirs)
    for name, machine in own.items():
        if name in theirs:
            # The backend may have been out of reach when the launch was answered.
            if is_same(machine, theirs[name]) and not theirs[name].id:
                found[name] = machine
        elif not (machine.offer and name in ends and _ended_since(ends[name], machine)):
            found[name] = machine
    return found


def _ended_since(tenure: Tenure, machine: Machine) -> bool:
    later = is_same(tenure.machine, machine) or tenure.machine.launched_at > machine.launched_at
    return later and tenure.ended_at is not None


def _write(project: Project, machine: Machine, value: Machine | Tenure, strict: bool) -> None:
    folder, name, text = _FOLDERS[type(value)], _name(machine), value.model_dump_json(indent=1)
    shared = _shared(project) if machine.offer else None
    if shared and strict:
        shared.write(f"{_SHARED}/{folder}/{name}", text)
    first, second = _own(project, folder)
    first.write(name, text)
    with suppress(OSError):
        second.write(name, text)
    if shared and not strict:
        with suppress(LlamaliftError, OSError):
            shared.write(f"{_SHARED}/{folder}/{name}", text)


def _read_own(project: Project, kind: type[T]) -> dict[str, T]:
    found: dict[str, T] = {}
    for shelf in reversed(_own(project, _FOLDERS[kind])):
        with suppress(OSError):
            found |= _parsed(shelf.read(""), kind)
    return found


def _read_shared(project: Project, kind: type[T], strict: bool) -> dict[str, T] | None:
    try:
        shared = _shared(project)
        return _parsed(shared.read(f"{_SHARED}/{_FOLDERS[kind]}", strict), kind) if shared else None
    except (LlamaliftError, OSError):
        if strict:
            raise
        return None


def _parsed(files: dict[str, bytes], kind: type[T]) -> dict[str, T]:
    found = {}
    for name, content in files.items():
        with suppress(ValidationError):
            found[name] = kind.model_validate_json(content)
    return found


def _own(project: Project, folder: str) -> list[Shelf]:
    return [Folder(project.state / folder), Folder(project.private / folder / project.id)]


def _shared(project: Project) -> Shelf | None:
    return shelf_at(project.backend) if project.backend else None


def _name(machine: Machine) -> str:
    return f"{machine.stack}-{fingerprint(machine.name, 8)}.json"
