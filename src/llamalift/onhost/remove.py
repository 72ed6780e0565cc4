"""Taking away what we put on the host."""

import os
import shutil
import time
from pathlib import Path
from typing import TypedDict

from llamalift.debug import suppress
from llamalift.onhost.install import changes, docker
from llamalift.onhost.runtime import operations
from llamalift.onhost.server import lifecycle, strays, units
from llamalift.onhost.system import shared_files
from llamalift.onhost.work import keep_timer


class Vacated(TypedDict):
    found: bool
    with_packages: list[str]
    """The folders that stay until root has removed the packages that were installed for them."""
    warnings: list[str]


def prune(root: Path) -> None:
    """Delete the models, engines and images that the running server does not use."""
    settings = lifecycle.settings(root)
    chosen = settings["engine"]
    used = {
        folder for path in [chosen["path"], *settings["files"]] for folder in Path(path).parents
    }
    docker.remove_images(root, keep=chosen.get("image"))
    if shared_files.is_shared(root):
        return
    for folder in {*root.glob("models/*"), *root.glob("engines/*")} - used:
        shutil.rmtree(folder, ignore_errors=True)


def vacate(root: Path, label: str, *, anywhere: bool) -> Vacated:
    """End the stack's server, and then remove its folder, which may be missing already.

    A relative `root` stands for the usual folder. With `anywhere`, a server of that label goes too
    if it was started from another folder, as by another login or with other XDG variables.
    """
    running = set(strays.find(label).values())
    expected = root if root.is_absolute() else _usual_folder(label)
    folders = sorted({expected, *running}) if anywhere else [expected]
    found = any(folder in running or os.path.isdir(folder) for folder in folders)
    for folder in folders:
        leave(folder)
        strays.end(folder)
    with_packages = [folder for folder in folders if changes.lists(folder)]
    warnings = [remove_folder(folder) for folder in folders if folder not in with_packages]
    return {
        "found": found,
        "with_packages": [str(folder) for folder in with_packages],
        "warnings": [warning for warning in warnings if warning],
    }


def leave(root: Path) -> None:
    """End the server and every job. A file that cannot be written or deleted holds up nothing."""
    # The units come twice, since `stop` may fail before it gets to them.
    for step in (keep_timer.disarm, lifecycle.stop, units.remove, units.remove_cache):
        with suppress(OSError):
            step(root)
    with suppress(OSError):
        for name in operations.busy(root):
            operations.Job(root, name).end()
        docker.remove_images(root)


def remove_folder(root: Path) -> str | None:
    """Delete the stack's folder, or return a warning that it stays."""
    try:
        remove_tree(root)
    except OSError as error:
        return f"warning: {root} could not be deleted ({error.strerror}). Delete it yourself."
    with suppress(OSError):
        root.parent.rmdir()
    return None


def _usual_folder(label: str) -> Path:
    """Return where the agent is installed on a host that is reached by SSH."""
    return (Path.home() / ".llamalift" if os.geteuid() else Path("/var/lib/llamalift")) / label


def remove_tree(root: Path) -> None:
    # A compiler that was just told to stop may still write a last file.
    for _ in range(20):
        shutil.rmtree(root, ignore_errors=True)
        if not root.exists():
            break
        time.sleep(0.1)
    else:
        shutil.rmtree(root)
