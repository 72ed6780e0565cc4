"""Taking away what we put on the host."""

import shutil
import time
from contextlib import suppress
from pathlib import Path

from llamalift.onhost import docker, jobs, ledger, server, sharing


def prune(root: Path) -> None:
    """Delete the models, engines and images that the running server does not use."""
    settings = server.settings(root)
    chosen = settings["engine"]
    used = {
        folder for path in [chosen["path"], *settings["files"]] for folder in Path(path).parents
    }
    docker.remove_images(root, keep=chosen.get("image"))
    if sharing.is_shared(root):
        return
    for folder in {*root.glob("models/*"), *root.glob("engines/*")} - used:
        shutil.rmtree(folder, ignore_errors=True)


def leave(root: Path) -> bool:
    """End the server and every job. Returns whether we installed packages on this host."""
    server.stop(root)
    for name in jobs.busy(root):
        jobs.Job(root, name).end()
    docker.remove_images(root)
    return ledger.lists(root)


def remove_folder(root: Path) -> None:
    remove_tree(root)
    with suppress(OSError):
        root.parent.rmdir()


def remove_tree(root: Path) -> None:
    # A compiler that was just told to stop may still write a last file.
    for _ in range(20):
        shutil.rmtree(root, ignore_errors=True)
        if not root.exists():
            break
        time.sleep(0.1)
    else:
        shutil.rmtree(root)
