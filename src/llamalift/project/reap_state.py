"""What `reap` leaves on this computer: its timer's script, and the time of its last success."""

import json
import shlex
import time
from pathlib import Path

from llamalift.debug import log_swallowed, suppress
from llamalift.errors import LlamaliftError
from llamalift.folders import state_folder
from llamalift.project.project import Project
from llamalift.storage.stores import Folder, Store, store_at

_SHARED_FOLDER = ".llamalift/reap"


def timer_script() -> Path:
    """Return the path of the script that the timer runs. It exists while there is a timer."""
    return state_folder() / "reap" / "run.sh"


def read_timer_variables() -> set[str] | None:
    """Return the names of the variables that the timer has a copy of, or None without a timer."""
    try:
        words = shlex.split(timer_script().read_text("utf-8", "replace"))
    except (OSError, ValueError) as error:
        log_swallowed(error)
        return None
    return {name for name, _, value in (word.partition("=") for word in words) if value}


def note_success(projects: list[Project]) -> str | None:
    """Write down the time of this `reap`, and return a warning if a disk refuses it."""
    text = json.dumps({"format": 1, "at": time.time()})
    warning = None
    for store, folder in _places(projects):
        try:
            with suppress(LlamaliftError):
                store.write(f"{folder}/last.json", text)
        except OSError as error:
            warning = f"warning: the time of this `reap` could not be saved ({error.strerror})."
    return warning


def last_success(project: Project) -> float | None:
    """Return when `reap` last succeeded on this computer or, for a team, on anyone's."""
    return _latest(_places([project]))


def last_success_here() -> float | None:
    """Return when `reap` last succeeded on this computer."""
    return _latest(_places([]))


def _latest(places: list[tuple[Store, str]]) -> float | None:
    times = []
    for store, folder in places:
        with suppress(LlamaliftError, OSError, ValueError, KeyError, TypeError):
            times.append(float(json.loads(store.read(folder)["last.json"])["at"]))
    return max(times, default=None)


def _places(projects: list[Project]) -> list[tuple[Store, str]]:
    """Return each store that holds the time, with its folder there."""
    places: list[tuple[Store, str]] = [(Folder(state_folder()), "reap")]
    for project in projects:
        backend = project.read_backend()
        if backend and (store := store_at(backend)):
            places.append((store, _SHARED_FOLDER))
    return places
