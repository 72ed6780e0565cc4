"""Models and engines that outlive a machine: on a cluster's scratch, in a cache, or on a volume."""

import fcntl
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from llamalift.debug import suppress
from llamalift.files import fingerprint, read_json
from llamalift.onhost.runtime.wire import HostError, send
from llamalift.onhost.system.paths import Paths

FOLDERS = ("models", "engines", "conda")
"""In a stack's folder and a Slurm job's, these are links."""


def is_shared(root: Path) -> bool:
    """Return whether the folder is on a cluster, and so shares its models and engines."""
    return Paths(root).models.is_symlink() and not Paths(root).volume_note.exists()


def find_volume(root: Path) -> Path | None:
    """Return where the machine's volume is mounted. It is one stack's, and so needs no locks."""
    folder = read_json(Paths(root).volume_note).get("folder")
    return Path(folder) if folder else None


def find_store(root: Path) -> Path | None:
    """Return the folder that holds what the stack shares with others, if it shares anything."""
    paths = Paths(root)
    if is_shared(root):
        return paths.models.resolve().parent
    return paths.cache.resolve() if paths.cache.is_dir() else None


@contextmanager
def lock_path(root: Path, path: Path, say: Callable[[str], None] | None = None) -> Iterator[None]:
    """Be the only one to write `path`. Whoever had to wait may find it finished."""
    if not (store := find_store(root)):
        yield
        return
    lock = store / "locks" / fingerprint([os.path.realpath(path.parent), path.name])
    lock.parent.mkdir(exist_ok=True)
    with lock.open("a") as file:
        while not _take(file.fileno(), lock):
            (say or _say)(f"waiting for another stack that is writing {path.name}")
            time.sleep(0.2)
        yield


def free_bytes(root: Path) -> int:
    """Return the room on the disk that takes the stack's models."""
    volume = find_volume(root)
    free = shutil.disk_usage(volume or find_store(root) or root).free
    if volume and (size := read_json(Paths(root).volume_note).get("size")):
        used = count_bytes(volume / "models") + count_bytes(volume / "engines")
        return max(0, min(free, int(size) - used))
    return free


def count_bytes(folder: Path) -> int:
    """Return the size of the files in a folder and below it."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):  # a download renames its files meanwhile
                total += os.lstat(os.path.join(parent, name)).st_size
    return total


def _take(descriptor: int, lock: Path) -> bool:
    try:
        # Unlike flock, this kind holds across nodes on GPFS too.
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    except OSError as error:
        raise HostError(
            f"Cannot lock a file in {lock.parent} ({error.strerror}).",
            remedy="Put machine.slurm.scratch, or on `local` XDG_CACHE_HOME, on a file system "
            "with locks.",
        ) from None
    return True


def _say(text: str) -> None:
    send(progress={"text": text})
