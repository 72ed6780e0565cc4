"""Volume records, which say where to ask, so that a stack with no volume asks no cloud.

The cloud's list is the truth. A record lies in the project's state, and in a team's backend.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from pydantic import ValidationError

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.project.project import Project
from llamalift.storage.stores import Folder, Store, store_at
from llamalift.values.base import Value
from llamalift.values.machine import Machine, Volume


class VolumeRecord(Value):
    """A volume as it was last seen, or as it was asked for."""

    format: Literal[1] = 1
    stack: str
    volume: Volume
    """It has no id until the cloud has answered."""
    account: str
    listed_by: float = 0.0
    """Until then, the cloud's list may still lack it."""
    parts: tuple[str, ...] = ()
    """The keys of the models' parts that the last proven server left on it."""


def load(project: Project, stack: str | None = None) -> list[VolumeRecord]:
    """Return the records of one stack, or of all, as far as they can be read."""
    found = {}
    for store, folder in _places(project):
        with suppress(LlamaliftError, OSError):
            for name, content in store.read(folder).items():
                with suppress(ValidationError):
                    found[name] = VolumeRecord.model_validate_json(content)
    return [record for record in found.values() if stack in (None, record.stack)]


def recorded_volumes(project: Project, stack: str | None = None) -> list[Volume]:
    """Return the volumes of one stack, or of all, as they were last seen. No cloud is asked."""
    return [record.volume for record in load(project, stack)]


def save(project: Project, record: VolumeRecord) -> None:
    """Write each copy that can be written. The volume's name leads to it without any."""
    for store, folder in _places(project):
        with suppress(LlamaliftError, OSError):
            store.write(f"{folder}/{record.volume.name}.json", record.model_dump_json(indent=1))


def adopt(project: Project, machine: Machine) -> None:
    """Record a machine's volume if it has no record, as when only Pulumi's state is shared."""
    volume = machine.volume
    if volume and volume.name not in {each.name for each in recorded_volumes(project)}:
        account = machine.account or ""
        save(project, VolumeRecord(stack=machine.stack, volume=volume, account=account))


def note_parts(project: Project, volume: Volume, parts: tuple[str, ...]) -> None:
    """Record which parts a volume holds."""
    for record in load(project):
        if record.volume.id == volume.id and record.parts != parts:
            save(project, record.model_copy(update={"parts": parts}))


def held_parts(project: Project, volume: Volume | None) -> set[str]:
    """Return the keys of the parts that a volume is known to hold."""
    if volume is None:
        return set()
    return {key for each in load(project) if each.volume.id == volume.id for key in each.parts}


def forget(project: Project, volume: Volume) -> None:
    """Delete each copy of a volume's record."""
    for store, folder in _places(project):
        with suppress(LlamaliftError, OSError):
            store.delete(f"{folder}/{volume.name}.json")


def billing_notices(project: Project, stack: str | None = None) -> list[str]:
    """Return a sentence for each recorded volume, which says that it bills and how to end that."""
    return [each.volume.billing_notice(each.stack) for each in load(project, stack)]


@contextmanager
def mentioning_volumes(project: Project, stack: str) -> Iterator[None]:
    """Add to any error in the block a note on each of the stack's volumes."""
    try:
        yield
    except LlamaliftError as error:
        for notice in billing_notices(project, stack):
            error.note(notice)
        raise


def _places(project: Project) -> list[tuple[Store, str]]:
    """Return each store with the records' folder in it. The last one counts."""
    if project.known_id() is None:
        return []
    places: list[tuple[Store, str]] = [(Folder(project.ensure_state()), "volumes")]
    backend = project.read_backend()
    if backend and (shared := store_at(backend)):
        places.append((shared, ".llamalift/volumes"))
    return places
