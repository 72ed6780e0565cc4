"""Reading and writing a stack's lock file."""

import json
from pathlib import Path

from llamalift.errors import BadInput
from llamalift.files import write_whole
from llamalift.values.lock import Lock


def read_lock(path: Path) -> Lock:
    if not path.exists():
        return Lock()
    try:
        data = json.loads(path.read_bytes())
        if data["format"] > 1:
            raise BadInput(f"{path} was written by a newer llamalift. Upgrade this one.")
        return Lock.model_validate(data)
    except (ValueError, KeyError, TypeError):
        raise BadInput(
            f"{path} is damaged, perhaps by a merge. Restore it from git, or write it anew with "
            "`llamalift lock`."
        ) from None


def update_lock(path: Path, **parts: object) -> None:
    """Replace `resolved` or `observed`. A file that says the same already is left alone."""
    current = read_lock(path)
    if (lock := current.model_copy(update=parts)) != current:
        write_lock(path, lock)


def write_lock(path: Path, lock: Lock) -> None:
    write_whole(path, lock.model_dump_json(indent=2) + "\n")
