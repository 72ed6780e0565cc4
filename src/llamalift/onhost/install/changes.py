"""What we changed on the host outside our folder. Each change is noted before it is made."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from llamalift.debug import suppress
from llamalift.files import fingerprint, read_json, write_whole
from llamalift.onhost.system.shell import read_text

# One for the whole host, since its stacks share the packages.
_LEDGER = Path("/var/lib/llamalift/packages.json")


def lists(root: Path) -> bool:
    return str(root) in read_json(_LEDGER).get("stacks", [])


def packages() -> list[str]:
    return list(read_json(_LEDGER).get("packages", []))


def note(root: Path, packages: Sequence[str] = ()) -> None:
    ledger = read_json(_LEDGER)
    _save(
        stacks=sorted({*ledger.get("stacks", []), str(root)}),
        packages=sorted({*ledger.get("packages", []), *packages}),
    )


def write(root: Path, path: Path, text: str) -> None:
    """Write a file of the system, and remember what it held."""
    note(root)
    files = read_json(_LEDGER).get("files", {})
    # It may hold a password, and the ledger is open to all. So the original is a file of its own.
    original = _original(path)
    if str(path) not in files and path.exists():
        write_whole(original, path.read_bytes(), path.stat().st_mode & 0o777)
    _save(files={**files, str(path): fingerprint(text)})
    write_whole(path, text, path.stat().st_mode & 0o777 if path.exists() else 0o644)


def pass_on(root: Path) -> bool:
    """Leave the undoing to the host's other stacks, if there are any."""
    homes = [_LEDGER.parent, root.parent, *Path("/home").glob("*/.llamalift")]
    others = sorted({str(p.parent) for home in homes for p in home.glob("*/jobs")} - {str(root)})
    if others:
        _save(stacks=others)
    return bool(others)


def restore_files() -> None:
    """Put back each file that nobody has changed since we did, and close the ledger."""
    for name, ours in read_json(_LEDGER).get("files", {}).items():
        path, original = Path(name), _original(Path(name))
        if fingerprint(read_text(path)) != ours:
            original.unlink(missing_ok=True)
        elif original.exists():
            write_whole(path, original.read_bytes(), original.stat().st_mode & 0o777)
            original.unlink()
        else:
            path.unlink()
    _LEDGER.unlink(missing_ok=True)
    with suppress(OSError):
        _LEDGER.parent.rmdir()


def _original(path: Path) -> Path:
    return _LEDGER.with_name(f"original-{fingerprint(str(path), 8)}")


def _save(**parts: Any) -> None:
    write_whole(_LEDGER, json.dumps({**read_json(_LEDGER), "format": 1, **parts}, indent=1))
