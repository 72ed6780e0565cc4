"""The ledger: the history of every machine that a project has had, which `history` lists.

A launch record and its history are overwritten by the server's next machine. The ledger only grows.
It has a file for each launch and another for each end, so no writer needs to read it first, and
colleagues cannot undo each other's entries. Writing to it never fails: no stop may depend on it.
"""

from pydantic import ValidationError

from llamalift.debug import log_swallowed, suppress
from llamalift.errors import LlamaliftError
from llamalift.files import fingerprint
from llamalift.project.project import Project
from llamalift.storage.stores import Folder, store_at
from llamalift.values.machine import History, Machine

_FOLDER = "ledger"
_SHARED_FOLDER = f".llamalift/{_FOLDER}"


def key_of(machine: Machine) -> str:
    """Return what tells a machine from all others, also when only its cloud's list names it."""
    # Two clusters may use one job id, and a launch that got no answer has none.
    token = machine.token if machine.job or not machine.id else None
    return fingerprint([machine.cloud, machine.id, token])


def add(project: Project, history: History) -> None:
    """Enter a machine's launch or, if it has one, its end. A team's backend gets the ends."""
    machine = history.machine
    if not machine.id:
        return
    event = f"ended-{history.ended_at:.3f}" if history.ended_at else "launched"
    name = f"{key_of(machine)}-{event}.json"
    text = history.model_dump_json(indent=1)
    with suppress(OSError):
        if (project.ensure_state() / _FOLDER / name).exists():
            return
        Folder(project.ensure_state()).write(f"{_FOLDER}/{name}", text)
    with suppress(LlamaliftError, OSError):
        backend = project.read_backend()
        if history.ended_at and backend and not machine.job and (shared := store_at(backend)):
            shared.write(f"{_SHARED_FOLDER}/{name}", text)


def read(project: Project, *, strict: bool = False) -> list[History]:
    """Return each entry that can be read. With `strict`, a team's backend must answer."""
    files = Folder(project.ensure_state()).read(_FOLDER)
    try:
        if (backend := project.read_backend()) and (shared := store_at(backend)):
            files |= shared.read(_SHARED_FOLDER)
    except (LlamaliftError, OSError) as error:
        if strict:
            raise
        log_swallowed(error)
    entries = []
    for content in files.values():
        with suppress(ValidationError):
            entries.append(History.model_validate_json(content))
    return entries
