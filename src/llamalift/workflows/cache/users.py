"""Which stacks use what is in the cache. Only files on this computer are asked."""

from dataclasses import dataclass, field
from pathlib import Path

from llamalift.debug import suppress
from llamalift.errors import BadInput
from llamalift.folders import data_folder, local_cache_folder
from llamalift.onhost.install import cache, engine
from llamalift.onhost.system.paths import Paths
from llamalift.project import records
from llamalift.project.lockfile import read_lock
from llamalift.project.project import Project, all_project_states


@dataclass(frozen=True)
class CacheUser:
    """A stack that is starting or running, or has not been taken down since it was."""

    stack: str
    """Its name, or if no project has a record of it, that of its folder."""
    project: Path | None
    folder: Path | None = None
    """Its own, if it is on `local`."""
    paths: set[Path] = field(default_factory=set)
    """What its folder links to, its engine, and the results of its recipes."""
    converted: set[tuple[str, int]] = field(default_factory=set)
    """The name and size of each converted model in its lock file."""

    def uses(self, folder: Path) -> bool:
        """Return whether it needs anything in that folder."""
        real = folder.resolve()
        if any(path.is_relative_to(real) for path in self.paths):
            return True
        return any(_has_size(folder / name, size) for name, size in self.converted)


def find_users() -> list[CacheUser]:
    """Return the stacks of all projects that have a machine, or a folder on this computer."""
    # On a Mac the state lies in the data folder too.
    here = [folder.resolve() for folder in data_folder().glob("*") if Paths(folder).jobs.is_dir()]
    folders = {*here, *cache.list_stack_folders(local_cache_folder())}
    users = []
    for state in all_project_states():
        for machine in records.orphans(state):
            folder = next((each for each in folders if each.name == machine.label), None)
            folders -= {folder}
            converted = _list_converted(Project(state.last_root), machine.stack)
            paths = _list_paths(folder) | _list_results(Project(state.last_root), machine.stack)
            users.append(CacheUser(machine.stack, state.last_root, folder, paths, converted))
    return users + [CacheUser(each.name, None, each, _list_paths(each)) for each in sorted(folders)]


def _list_paths(root: Path | None) -> set[Path]:
    if root is None:
        return set()
    paths = [root, *cache.list_entries(root), *Paths(root).models.glob("*/*")]
    if chosen := engine.read_chosen(root):
        paths.append(Path(chosen["path"]))
    return {path.resolve() for path in paths}


def _list_converted(project: Project, stack: str) -> set[tuple[str, int]]:
    """Return what each `up` of the stack would have to convert again, wherever it runs."""
    with suppress(BadInput, OSError):
        models = read_lock(project.lock_file(stack)).resolved.models
        parts = [part for model in models for part in (model, model.draft) if part]
        return {(file.path, file.size) for part in parts if part.converted for file in part.files}
    return set()


def _list_results(project: Project, stack: str) -> set[Path]:
    """Return the entries that spare the stack's next machine its recipes."""
    with suppress(BadInput, OSError):
        keys = read_lock(project.lock_file(stack)).observed.results
        return {(Paths(local_cache_folder()).models / key).resolve() for key in keys}
    return set()


def _has_size(path: Path, size: int) -> bool:
    return path.is_file() and path.stat().st_size == size
