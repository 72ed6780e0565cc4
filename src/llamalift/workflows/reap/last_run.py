"""When `reap` last saw everything that it had to."""

import json
import time

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.folders import state_folder
from llamalift.project.project import Project
from llamalift.storage.stores import Folder, Store, store_at

_FOLDER = ".llamalift/reap"


def note_success(projects: list[Project]) -> str | None:
    """Write down the time of this `reap`. Return a warning if a disk refuses it."""
    text, warning = json.dumps({"format": 1, "at": time.time()}), None
    for shelf, folder in _places(projects):
        try:
            with suppress(LlamaliftError):
                shelf.write(f"{folder}/last.json", text)
        except OSError as error:
            warning = f"warning: the time of this `reap` could not be saved ({error.strerror})."
    return warning


def last_success(project: Project) -> float | None:
    """On this computer, or for a team on anyone's."""
    return _latest(_places([project]))


def last_success_here() -> float | None:
    """Return when `reap` last succeeded on this computer."""
    return _latest(_places([]))


def _latest(places: list[tuple[Store, str]]) -> float | None:
    times = []
    for shelf, folder in places:
        with suppress(LlamaliftError, OSError, ValueError, KeyError, TypeError):
            times.append(float(json.loads(shelf.read(folder)["last.json"])["at"]))
    return max(times, default=None)


def _places(projects: list[Project]) -> list[tuple[Store, str]]:
    shared = [store_at(project.backend) for project in projects if project.backend]
    return [(Folder(state_folder()), "reap"), *((shelf, _FOLDER) for shelf in shared if shelf)]
