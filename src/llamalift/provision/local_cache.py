"""A set-up's use of the cache on this computer, where `local` stacks keep models and engines."""

import fcntl
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath

from llamalift.debug import suppress
from llamalift.folders import cache_folder, local_cache_folder
from llamalift.onhost.install import cache
from llamalift.onhost.volume.engines import unpack_engine
from llamalift.plan.part import Part
from llamalift.provision.context import StepContext


def setup_lock() -> Path:
    """Return the file on which each set-up holds a shared lock, whatever its machine."""
    return cache_folder() / "set-up.lock"


@contextmanager
def holding_off_prunes() -> Iterator[None]:
    """Keep `cache --prune` from what the work in this block may need."""
    with ExitStack() as held:
        # A rented machine must be set up even if the cache cannot be written.
        with suppress(OSError):
            cache_folder().mkdir(parents=True, exist_ok=True)
            fcntl.flock(held.enter_context(setup_lock().open("a")), fcntl.LOCK_SH)
        yield


@contextmanager
def using_cache(context: StepContext) -> Iterator[None]:
    """Keep `cache --prune` from what the set-up in this block may need, and link its models."""
    with holding_off_prunes():
        if context.agent.host.is_local:
            parts = context.plan.parts
            cached = (part for part in parts if part.origin != "file" or part.locked.recipe)
            models = [describe_entry(part) for part in cached]
            context.agent.call(cache.join_cache, cache=str(local_cache_folder()), models=models)
        yield


def place_engine(
    context: StepContext, folder: str, name: str, locked: Mapping[str, str] | None = None
) -> str:
    """Return the folder in which to look for an engine, and to install it.

    On this computer it is a link to the cache, which lists the engine by `name`. `locked` is what
    the lock file says that this very engine consists of. A volume's copy is unpacked there.
    """
    placed = context.found.engine_folders
    if context.volume and folder not in placed:
        context.agent.call(unpack_engine, folder, locked or {})
        placed[folder] = folder
    if not context.agent.host.is_local:
        return folder
    if folder not in placed:
        placed[folder] = context.agent.call(cache.link_engine, folder, name, locked or {})
    return placed[folder]


def note_installed(context: StepContext, path: str) -> None:
    """Have the cache note the files of the engine whose program is at `path`."""
    if context.agent.host.is_local:
        context.agent.call(cache.take_inventory, folder="/".join(PurePosixPath(path).parts[:2]))


def describe_entry(part: Part) -> cache.CachedModel:
    """Return a part's entry in the cache, with the name by which it is listed."""
    name = PurePosixPath(part.locked.file_name).name
    source = part.locked.source
    return {"name": source if name in source else f"{source} ({name})", "files": part.host_files()}
