"""Taking away what llamalift put on the host."""

import os
from pathlib import Path
from typing import TypedDict

from llamalift.debug import suppress
from llamalift.onhost.install import docker
from llamalift.onhost.install.cache import leave_cache
from llamalift.onhost.install.debian import changes
from llamalift.onhost.runtime.calls import call
from llamalift.onhost.server import lifecycle, service, strays
from llamalift.onhost.system import operations
from llamalift.onhost.system.paths import ROOTS_HOME, USERS_HOME, Paths
from llamalift.onhost.system.shell import remove_tree
from llamalift.onhost.system.supervisor.systemd import Systemd
from llamalift.onhost.work import keep_timer


class Vacated(TypedDict):
    """What came of vacating a host."""

    found: bool
    with_packages: list[str]
    """The folders that stay until root has removed the packages that were installed for them."""
    warnings: list[str]
    cached_bytes: int
    """The size of the stack's models and engines that stay in the cache."""


@call
def vacate(root: Path, label: str, *, anywhere: bool, cache: str | None = None) -> Vacated:
    """End the stack's server, and then remove its folder, which may be missing already.

    A relative `root` stands for the usual folder. With `anywhere`, a server of that label goes too
    if it was started from another folder, as by another login or with other XDG variables.
    With a `cache`, the models and engines stay in that.
    """
    running = set(strays.find_processes(label).values())
    expected = root if root.is_absolute() else _usual_folder(label)
    folders = sorted({expected, *running}) if anywhere else [expected]
    found = any(folder in running or os.path.isdir(folder) for folder in folders)
    for folder in folders:
        end_everything(folder)
        strays.end_processes(folder)
    cached_bytes = 0
    for folder in filter(os.path.isdir, folders):
        with suppress(OSError):
            if cache:
                cached_bytes += leave_cache(folder, Path(cache))
    with_packages = [folder for folder in folders if changes.lists_stack(folder)]
    warnings = [remove_folder(folder) for folder in folders if folder not in with_packages]
    return {
        "found": found,
        "with_packages": [str(folder) for folder in with_packages],
        "warnings": [warning for warning in warnings if warning],
        "cached_bytes": cached_bytes,
    }


@call
def end_everything(root: Path) -> None:
    """End the server, the operations and the jobs. A file that cannot be changed holds up none."""
    # The last two come twice, since `remove_server` may fail before it gets to them.
    for step in (
        keep_timer.stop_timer,
        lifecycle.remove_server,
        _remove_unit,
        service.remove_cache,
    ):
        with suppress(OSError):
            step(root)
    with suppress(OSError):
        for name in operations.list_running(root):
            operations.end(root, name)
        docker.remove_images(root)


@call
def remove_folder(root: Path) -> str | None:
    """Delete the stack's folder, or return a warning that it stays."""
    try:
        remove_tree(root)
    except OSError as error:
        return f"warning: {root} could not be deleted ({error.strerror}). Delete it yourself."
    with suppress(OSError):
        root.parent.rmdir()
    return None


def _remove_unit(root: Path) -> None:
    Systemd(Paths(root).server_service).remove()


def _usual_folder(label: str) -> Path:
    """Return where the agent is installed on a host that is reached by SSH."""
    if os.geteuid() == 0:
        return ROOTS_HOME / label
    return Path.home() / USERS_HOME / label
