"""The models and engines that the stacks on the user's own computer share, and that outlive them.

An entry is a folder in the cache's models/ or engines/, and ENTRY.json beside it has its name. A
stack uses an entry through a link at the same place in its own folder. So its paths are those of
any other host, and its links say what must not be pruned.
"""

import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypedDict

from llamalift.debug import suppress
from llamalift.files import fingerprint, locked, read_json, write_whole
from llamalift.onhost.download.checked_file import CheckedFile, HostFile, was_verified
from llamalift.onhost.install.engine import is_complete, read_notes
from llamalift.onhost.runtime.calls import call
from llamalift.onhost.system.paths import Paths

INVENTORY = ".inventory"
"""In an engine's folder: its files as they were installed."""
WAS_DAMAGED = ".was-damaged"
"""In an engine's folder, from when a damaged one was deleted until it is installed anew."""
_KINDS = ("models", "engines")
# These come and go in a sound engine, also while another stack takes the same inventory.
_PASSING = re.compile(rf"\.pyc|\.whl|{re.escape(INVENTORY)}|{re.escape(WAS_DAMAGED)}")


class CachedModel(TypedDict):
    """The files of a model, a draft or a projector, which lie in one folder."""

    name: str
    files: list[HostFile]


@contextmanager
def lock_cache(cache: Path) -> Iterator[None]:
    """Be the only one to link or delete entries."""
    # Root's server runs as nobody. Any other user's models are nobody else's to read.
    cache.mkdir(0o700 if os.geteuid() else 0o755, parents=True, exist_ok=True)
    with locked(cache / "lock"):
        yield


@call
def join_cache(root: Path, cache: str, models: Sequence[CachedModel]) -> None:
    """Have the stack use the cache, and link its models' entries, which may still be empty."""
    store = _choose_cache(root, Path(cache))
    with lock_cache(store):
        _register(root, store)
        _adopt_all(root, store)
        for model in models:
            folder = os.path.dirname(model["files"][0]["path"])
            if _link_entry(root, store, folder, model["name"]):
                for file in model["files"]:
                    _link_same_content(CheckedFile.under(root, file))


@call
def link_engine(root: Path, folder: str, name: str, locked: Mapping[str, str]) -> str:
    """Link an engine's entry, which is empty unless it is installed and undamaged.

    Return the folder to use. That is another than `folder` if the cache has the engine there with
    other packages than the `locked` ones, since two projects may have locked different ones.
    """
    store = Paths(root).cache.resolve()
    with lock_cache(store):
        if locked and not _is_own(root / folder):
            notes = read_notes(store, f"{folder}/venv") or read_notes(store, folder)
            as_locked = f"engines/{fingerprint([folder, locked])}"
            if notes not in (None, locked) or (store / as_locked).exists():
                folder = as_locked
        entry = store / folder
        if _is_damaged(entry):
            delete_entry(entry)
            write_whole(entry / WAS_DAMAGED, "")
        _link_entry(root, store, folder, name)
    return folder


@call
def take_inventory(root: Path, folder: str) -> None:
    """Note the files of an engine that has just been installed, so that damage is seen later."""
    engine = root / folder
    if engine.is_symlink() and not (engine / INVENTORY).exists():
        (engine / WAS_DAMAGED).unlink(missing_ok=True)
        names = (
            os.path.relpath(os.path.join(parent, name), engine)
            for parent, _, names in os.walk(engine)
            for name in names
            if not _PASSING.search(name)
        )
        files = {name: state for name in names if (state := _read_state(engine / name))}
        write_whole(engine / INVENTORY, json.dumps({"format": 1, "files": files}))


def leave_cache(root: Path, cache: Path) -> int:
    """Give up the stack's entries, and return how many bytes of them stay in the cache."""
    store = _choose_cache(root, cache)
    with lock_cache(store):
        _adopt_all(root, store)
        links = [folder for folder in list_entries(root) if folder.is_symlink()]
        entries = [link.resolve() for link in links]
        for link in links:
            unlink_entry(link)
        _registration(root, store).unlink(missing_ok=True)
    return sum(status.st_size for entry in entries for status in stat_files(entry))


def unlink_entry(link: Path) -> None:
    """End a stack's use of an entry, and note that as the entry's last use."""
    with suppress(OSError):
        os.utime(name_file(link.resolve()))
    link.unlink()


def delete_entry(entry: Path) -> None:
    """Delete a folder of the cache. It loses its name first, so that no half of it is ever used."""
    doomed = entry.with_name(f"deleted-{os.urandom(4).hex()}")
    entry.rename(doomed)
    name_file(entry).unlink(missing_ok=True)
    shutil.rmtree(doomed)


def list_entries(top: Path) -> list[Path]:
    """Return the folders of models and engines in the cache, or in a stack's folder."""
    return [path for kind in _KINDS for path in sorted(top.glob(f"{kind}/*")) if path.is_dir()]


def list_stack_folders(cache: Path) -> list[Path]:
    """Return the folders of the stacks that use the cache."""
    return [link.resolve() for link in cache.glob("stacks/*") if link.is_dir()]


def name_file(entry: Path) -> Path:
    """Return the file that holds an entry's name."""
    return entry.with_name(f"{entry.name}.json")


def stat_files(folder: Path) -> Iterator[os.stat_result]:
    """Yield the status of each file in a folder. No link is followed."""
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):  # a download renames its files meanwhile
                yield os.lstat(os.path.join(parent, name))


def _choose_cache(root: Path, default: Path) -> Path:
    """Return the cache that the stack has used so far, whatever the XDG variables say by now."""
    link = Paths(root).cache
    return (link if link.is_dir() else default).resolve()


def _register(root: Path, store: Path) -> None:
    """Make the stack's folder and the cache name each other."""
    _point(Paths(root).cache, store)
    _point(_registration(root, store), root)


def _registration(root: Path, store: Path) -> Path:
    return store / "stacks" / fingerprint(str(root))


def _point(link: Path, target: Path) -> None:
    """Make a link, and leave one alone that is right, since a server may be reading through it."""
    if link.resolve() != target.resolve():
        link.parent.mkdir(exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(target)


def _is_own(folder: Path) -> bool:
    """Return whether a stack has this folder to itself, and not as a link to the cache."""
    return folder.is_dir() and not folder.is_symlink()


def _link_entry(root: Path, store: Path, folder: str, name: str) -> bool:
    """Link the entry and return True, unless the stack has a folder of its own in that place."""
    if _is_own(root / folder):
        return False
    for neighbour in root.parent.iterdir():
        _adopt(neighbour, store, folder)
    entry = store / folder
    entry.mkdir(parents=True, exist_ok=True)
    write_whole(name_file(entry), json.dumps({"format": 1, "name": name}))
    _point(root / folder, entry)
    return True


def _adopt_all(root: Path, store: Path) -> None:
    for folder in list_entries(root):
        _adopt(root, store, str(folder.relative_to(root)))


def _adopt(root: Path, store: Path, folder: str) -> None:
    """Move what an earlier release put in a stack's folder to the cache, unless that has it.

    Its paths and times stay the same, so a server that runs is not restarted.
    """
    own = root / folder
    entry = store / folder
    with suppress(OSError):
        if not _is_own(own) or not _can_move(own) or any(entry.glob("*")):
            return
        entry.parent.mkdir(exist_ok=True)
        # To another file system this is a copy, of which no half may have the entry's name.
        arriving = entry.with_name(f"arriving-{os.urandom(4).hex()}")
        shutil.move(own, arriving)
        arriving.rename(entry)
        own.symlink_to(entry)
        _register(root, store)


def _can_move(folder: Path) -> bool:
    """Return whether it is whole, and would work elsewhere."""
    if folder.parent.name == "engines":
        # conda and venv write their folder's path into its files.
        return is_complete(folder) and not any(
            (folder / name).exists() for name in ("conda-meta", "venv")
        )
    files = [path for path in folder.iterdir() if path.suffix != ".verified"]
    # A link leads to a file of the user's own, which no other stack may come to depend on.
    return bool(files) and all(was_verified(path) and not path.is_symlink() for path in files)


def _link_same_content(wanted: CheckedFile) -> None:
    """Give a file that the cache has under another name this one too."""
    for path in list(wanted.path.parent.iterdir()):
        is_same = CheckedFile(path, wanted.size, wanted.sha256).is_whole()
        if is_same and not path.is_symlink() and not wanted.path.exists():
            with suppress(OSError):
                os.link(path, wanted.path)
                wanted.mark_verified()


def _is_damaged(engine: Path) -> bool:
    """Return whether a file has changed or gone since the engine was installed."""
    if not (engine / INVENTORY).exists():
        return False
    files = read_json(engine / INVENTORY).get("files")
    return not files or any(_read_state(engine / name) != state for name, state in files.items())


def _read_state(path: Path) -> list[int] | None:
    """Return a file's size and time, or None if it is missing or a link that leads nowhere."""
    if not path.exists():
        return None
    status = path.lstat()
    return [status.st_size, status.st_mtime_ns]
