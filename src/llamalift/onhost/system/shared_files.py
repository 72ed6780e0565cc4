"""The models and engines on a cluster's scratch file system, which all of a user's jobs share."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from llamalift.files import fingerprint
from llamalift.onhost.runtime.wire import HostError, send

FOLDERS = ("models", "engines", "conda")
"""In a stack's folder and a job's, these are links."""


def is_shared(root: Path) -> bool:
    return (root / "models").is_symlink()


def store(root: Path) -> Path:
    return (root / "models").resolve().parent


@contextmanager
def turn(root: Path, path: Path, say: Callable[[str], None] | None = None) -> Iterator[None]:
    """Be the only one to write `path`. Whoever had to wait may find it finished."""
    if not is_shared(root):
        yield
        return
    lock = store(root) / "locks" / fingerprint([os.path.realpath(path.parent), path.name])
    lock.parent.mkdir(exist_ok=True)
    with lock.open("a") as file:
        while not _take(file.fileno(), lock):
            (say or _say)(f"waiting for another job that is writing {path.name}")
            time.sleep(0.2)
        yield


def _take(descriptor: int, lock: Path) -> bool:
    try:
        # Unlike flock, this kind holds across nodes on GPFS too.
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    except OSError as error:
        raise HostError(
            f"Cannot lock a file in {lock.parent} ({error.strerror}). Name a machine.slurm.scratch "
            "on a file system with locks."
        ) from None
    return True


def _say(text: str) -> None:
    send(progress={"text": text})
