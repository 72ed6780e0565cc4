"""The models on a volume, which each new machine checks before it trusts their marks."""

import shutil
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from llamalift.debug import log_swallowed
from llamalift.files import read_json, write_whole
from llamalift.onhost.download.checked_file import CheckedFile
from llamalift.onhost.runtime.calls import call
from llamalift.onhost.system.operations import Operation, operation
from llamalift.onhost.system.paths import Paths
from llamalift.onhost.system.shared_files import count_bytes, free_bytes
from llamalift.onhost.volume.reading import hash_on_volume


@call
def make_room(root: Path, sizes: Mapping[str, int]) -> int:
    """Return how many bytes the volume lacks for folders of these sizes.

    If it lacks any, the other models go first, unless the last good server may need them.
    """
    paths = Paths(root)
    needed = sum(max(0, size - count_bytes(root / folder)) for folder, size in sizes.items())
    if needed > free_bytes(root) and not paths.last_good.exists():
        for folder in set(paths.models.glob("*")) - {root / folder for folder in sizes}:
            shutil.rmtree(folder, ignore_errors=True)
    return max(0, needed - free_bytes(root))


@operation
def check_models(operation: Operation, folders: Sequence[str]) -> dict[str, bool]:
    """Hash what earlier machines left in the folders, once for each, and delete what is damaged.

    Return the name of each file that was read, with whether it is sound.
    """
    root = operation.root
    verdicts = {}
    for folder in folders:
        checked = Paths(root).volume_checks / Path(folder).name
        if checked.exists():
            continue
        for mark in sorted((root / folder).rglob("*.verified")):
            path = mark.with_suffix("")
            expected = read_json(mark).get("sha256")
            is_sound = bool(expected) and _hash_file(operation, path) == expected
            if is_sound:
                # Another machine may see another time on the same file.
                CheckedFile(path, None, expected).mark_verified()
            else:
                path.unlink(missing_ok=True)
                mark.unlink()
            verdicts[f"{folder}/{path.name}"] = is_sound
        write_whole(checked, "")
    return verdicts


def _hash_file(operation: Operation, path: Path) -> str | None:
    """Return a file's SHA-256, or None if it cannot be read."""
    try:
        return hash_on_volume(path, partial(operation.progress, f"checking {path.name}"))
    except OSError as error:
        log_swallowed(error)
        return None
