"""What llamalift changed on the host outside its folder. Each change is noted before it is made."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict, cast

from llamalift.debug import suppress
from llamalift.files import fingerprint, read_json, write_whole
from llamalift.onhost.system.paths import ROOTS_HOME, SYSTEM_CHANGES, USERS_HOME
from llamalift.onhost.system.shell import read_text


class _Changes(TypedDict, total=False):
    stacks: list[str]
    """The folders of the stacks that may need the changes."""
    packages: list[str]
    files: dict[str, str]
    """The fingerprint of what llamalift wrote in each."""


def lists_stack(root: Path) -> bool:
    """Return whether the host was changed for this stack."""
    return str(root) in _read().get("stacks", [])


def list_packages() -> list[str]:
    """Return the packages that llamalift has installed, or was about to."""
    return _read().get("packages", [])


def note_packages(root: Path, packages: Sequence[str]) -> None:
    """Note that the stack is about to change the host, and to install these packages."""
    before = _read()
    _save(
        {
            "stacks": sorted({*before.get("stacks", []), str(root)}),
            "packages": sorted({*before.get("packages", []), *packages}),
        }
    )


def write_file(root: Path, path: Path, text: str) -> None:
    """Write a file of the system, and remember what it held."""
    note_packages(root, [])
    files = _read().get("files", {})
    # It may hold a password, and the record is open to all. So the original is a file of its own.
    if str(path) not in files and path.exists():
        write_whole(_original_of(path), path.read_bytes(), _mode_of(path))
    _save({"files": {**files, str(path): fingerprint(text)}})
    write_whole(path, text, _mode_of(path) if path.exists() else 0o644)


def leave_to_other_stacks(root: Path) -> bool:
    """Leave the undoing to the host's other stacks, and return whether there are any."""
    homes = [ROOTS_HOME, root.parent, *Path("/home").glob(f"*/{USERS_HOME}")]
    stacks = {str(jobs.parent) for home in homes for jobs in home.glob("*/jobs")}
    if others := sorted(stacks - {str(root)}):
        _save({"stacks": others})
    return bool(others)


def restore_files() -> None:
    """Put back each file that nobody has changed since llamalift did, and delete the record."""
    for name, written in _read().get("files", {}).items():
        path = Path(name)
        original = _original_of(path)
        if fingerprint(read_text(path)) != written:
            original.unlink(missing_ok=True)
        elif original.exists():
            write_whole(path, original.read_bytes(), _mode_of(original))
            original.unlink()
        else:
            path.unlink()
    SYSTEM_CHANGES.unlink(missing_ok=True)
    with suppress(OSError):
        ROOTS_HOME.rmdir()


def _original_of(path: Path) -> Path:
    return SYSTEM_CHANGES.with_name(f"original-{fingerprint(str(path), 8)}")


def _mode_of(path: Path) -> int:
    return path.stat().st_mode & 0o777


def _read() -> _Changes:
    return cast(_Changes, read_json(SYSTEM_CHANGES))


def _save(update: _Changes) -> None:
    write_whole(SYSTEM_CHANGES, json.dumps({**_read(), "format": 1, **update}, indent=1))
