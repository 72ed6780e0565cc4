"""`push` and `pull`: copying files and folders to a stack's machine, and from it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath, PurePosixPath

from llamalift.debug import suppress
from llamalift.errors import BadInput
from llamalift.project.kept import plan_keeping
from llamalift.project.project import DEFAULT_NAME
from llamalift.spec.load import load_sections
from llamalift.spec.stack import KeepSections
from llamalift.targets.kinds import traits_of
from llamalift.transfer import kept_folders
from llamalift.transfer.copying import Copied, Copier
from llamalift.values.console import Console
from llamalift.values.intent import Intent
from llamalift.values.machine import replica_name
from llamalift.workflows.stack import MachineEnded, Stack

_FORGOTTEN_TO = "To say where the others go, write --to before it."


@dataclass(frozen=True)
class CopyRequest:
    """Files and folders, and the folder on the other side that they go into."""

    paths: Sequence[str]
    to: str
    exclude: Sequence[str] = ()
    """Patterns of names to leave out."""


def push(stack: Stack, request: CopyRequest, intent: Intent, console: Console) -> Copied:
    """Copy what has changed of files and folders on this computer to the machine."""
    sources = [Path(os.path.abspath(Path(path).expanduser())) for path in request.paths]
    for source in sources:
        if not (source.is_file() or source.is_dir()):
            remedy = _FORGOTTEN_TO if _may_be_destination(source, sources) else "Check the name."
            raise BadInput(f"There is no file or folder {source}.", remedy=remedy)
    _require_distinct_names(sources)

    total = Copied()
    with console.working(), stack.open(intent, to_copy=True) as agent:
        copier = Copier(agent, console.report("push"), request.exclude)
        for source in sources:
            destination = str(_path_on_host(stack, request.to) / source.name)
            copied = copier.push(source, destination)
            console.note(f"{source.name} to {destination} on the machine: {copied}.")
            total += copied
    return total


def pull(stack: Stack, request: CopyRequest, intent: Intent, console: Console) -> Copied:
    """Copy what has changed of files and folders on the machine to this computer."""
    sources = [_path_on_host(stack, path) for path in request.paths]
    _require_distinct_names(sources)

    total = Copied()
    with console.working(), stack.open(intent, to_copy=True) as agent:
        copier = Copier(agent, console.report("pull"), request.exclude)
        for source in sources:
            destination = Path(request.to).expanduser() / source.name
            copied = copier.pull(str(source), destination)
            if not copied.found:
                raise BadInput(
                    f"The machine has no file or folder {source}. A path starts from the login "
                    "user's home, and is no pattern.",
                    remedy=_FORGOTTEN_TO if _may_be_destination(source, sources) else "",
                )
            console.note(f"{source} to {destination}: {copied}.")
            total += copied
    return total


def pull_kept(stack: Stack, intent: Intent, console: Console) -> Copied:
    """Bring the stack's kept folders to this computer. With a bucket, that needs no machine."""
    spec = load_sections(KeepSections, stack.project.stack_file(stack.name))
    # What a bucket holds of a replica outlives its machine.
    has_stopped = stack.replica is not None and stack.replica not in stack.replicas()
    server = None if has_stopped else stack.first_server()
    number = server.machine.replica if server else stack.replica or 1
    keeping = plan_keeping(stack.project, stack.name, replica_name(DEFAULT_NAME, number), spec)
    if keeping is None:
        raise BadInput(
            f"The stack {stack.name} keeps nothing.", remedy="Add keep: [FOLDER] to its file."
        )

    report = console.report("keep")
    with console.working():
        if keeping.bucket:
            if server:
                with suppress(MachineEnded), stack.open(intent) as agent:
                    console.note(str(kept_folders.copy_off(agent, keeping, report)))
            kept = kept_folders.fetch(keeping, report)
        else:
            with stack.open(intent) as agent:
                kept = kept_folders.copy_off(agent, keeping, report)
    console.note(str(kept))
    return kept.copied


def summarise_copy(copied: Copied) -> dict[str, object]:
    """Return what --json shows of a copy."""
    return {
        "files": copied.files,
        "bytes": copied.bytes,
        "unchanged": copied.unchanged,
        "skipped": copied.skipped,
    }


def _path_on_host(stack: Stack, typed: str) -> PurePosixPath:
    """Return the path that the user meant, although the shell has turned ~ into the home here."""
    shares_files = traits_of(stack.require_machine()).shares_files
    if not shares_files and Path(typed).is_relative_to(Path.home()):
        return PurePosixPath("~", Path(typed).relative_to(Path.home()))
    return PurePosixPath(typed)


def _may_be_destination(path: PurePath, paths: Sequence[PurePath]) -> bool:
    """Return whether a path is the last of several, where `cp` takes its destination."""
    return path != paths[0] and path == paths[-1]


def _require_distinct_names(paths: Sequence[PurePath]) -> None:
    names = [path.name for path in paths]
    for name in names:
        if name in ("", "..", "~"):
            raise BadInput(
                "A whole home or disk is not copied.", remedy="Name the files or folders in it."
            )
        if names.count(name) > 1:
            raise BadInput(
                f"Two of those are called {name}.", remedy="Copy each with a --to of its own."
            )
