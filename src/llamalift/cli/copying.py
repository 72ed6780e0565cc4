"""`push` and `pull`."""

import os
from pathlib import Path, PurePosixPath

from llamalift.cli.render.output import Output
from llamalift.debug import suppress
from llamalift.errors import BadInput
from llamalift.project.project import DEFAULT_NAME
from llamalift.transfer.copying import Copied, Copier
from llamalift.workflows.reach import Ended, Reach

_TO_HINT = " To say where the others go, write --to before it."


def push(output: Output, reach: Reach, paths: list[Path], to: str, exclude: list[str]) -> None:
    sources = [Path(os.path.abspath(path.expanduser())) for path in paths]
    for path in sources:
        if not (path.is_file() or path.is_dir()):
            hint = _TO_HINT if path != sources[0] and path == sources[-1] else " Check the name."
            raise BadInput(f"There is no file or folder {path}.{hint}")
    _require_names([path.name for path in sources])
    whole = Copied()
    with output.working(), reach.agent() as agent:
        copier = Copier(agent, output.report("push"), exclude)
        for path in sources:
            target = str(PurePosixPath(_on_host(reach, to), path.name))
            whole += (copied := copier.push(path, target))
            output.note(f"{path.name} to {target} on the machine: {copied}.")
    _result(output, whole)


def pull(output: Output, reach: Reach, paths: list[str], to: Path, exclude: list[str]) -> None:
    sources = [PurePosixPath(_on_host(reach, path)) for path in paths]
    _require_names([path.name for path in sources])
    whole = Copied()
    with output.working(), reach.agent() as agent:
        copier = Copier(agent, output.report("pull"), exclude)
        for path in sources:
            target = to.expanduser() / path.name
            whole += (copied := copier.pull(str(path), target))
            if not copied.found:
                hint = _TO_HINT if path != sources[0] and path == sources[-1] else ""
                raise BadInput(
                    f"The machine has no file or folder {path}. A path starts from the login "
                    f"user's home, and is no pattern.{hint}"
                )
            output.note(f"{path} to {target}: {copied}.")
    _result(output, whole)


def pull_kept(output: Output, reach: Reach) -> None:
    from llamalift.project.kept import planned
    from llamalift.spec.load import load_spec
    from llamalift.transfer import kept_folders

    spec = load_spec(reach.project.stack_file(reach.stack))
    wanted = planned(reach.project, reach.stack, DEFAULT_NAME, spec)
    if wanted is None:
        raise BadInput(f"The stack {reach.stack} keeps nothing. Add keep: [FOLDER] to its file.")
    report = output.report("keep")
    with output.working():
        if not wanted.bucket:
            with reach.agent() as agent:
                kept = kept_folders.copy_off(agent, wanted, report)
        else:
            if reach.state.machine:
                with suppress(Ended), reach.agent() as agent:
                    output.note(str(kept_folders.copy_off(agent, wanted, report)))
            kept = kept_folders.fetch(wanted, report)
    output.note(str(kept))
    _result(output, kept.copied)


def _on_host(reach: Reach, path: str) -> str:
    """The shell has turned ~ into the home on this computer."""
    if reach.machine.cloud != "local" and Path(path).is_relative_to(Path.home()):
        return str("~" / Path(path).relative_to(Path.home()))
    return path


def _require_names(names: list[str]) -> None:
    for name in names:
        if name in ("", "..", "~"):
            raise BadInput("A whole home or disk is not copied. Name the files or folders in it.")
        if names.count(name) > 1:
            raise BadInput(f"Two of those are called {name}. Copy each with a --to of its own.")


def _result(output: Output, copied: Copied) -> None:
    output.result({key: getattr(copied, key) for key in ("files", "bytes", "unchanged", "skipped")})
