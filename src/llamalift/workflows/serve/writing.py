"""Writing a stack file for one `up`, and taking it back if nothing comes of that."""

import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.files import write_whole
from llamalift.project import records
from llamalift.project.scaffold import write_program
from llamalift.workflows.stack import Stack


@contextmanager
def trying_file(
    stack: Stack, path: Path, text: str, *, is_secret: bool
) -> Iterator[Callable[[], None]]:
    """Write the stack's file, and the personal project if need be, for the block.

    If the block fails before the stack has got a machine, the file and its lock are put back as
    they were. A file that has led to a machine stays, since `up`, `logs` and `down` need it. So
    does one that a running machine may have taken up: the block calls what it is given before that.
    """
    project = stack.project
    is_new_project = not project.root.exists() and project.known_id() is None
    launches = _list_launches(stack)
    was_running = bool(records.load(project, stack.name))
    is_applied = Event()
    before = {each: _read(each) for each in (path, project.lock_file(stack.name))}
    # A file keeps its mode, since the text that may be put back can hold a secret too.
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else 0o644
    if is_secret:
        mode = 0o600
    try:
        if project.is_personal:
            write_program(project.root)
        write_whole(path, text, mode)
        yield is_applied.set
    except BaseException as error:
        if was_running and is_applied.is_set():
            if isinstance(error, LlamaliftError):
                error.note(f"{path} keeps the change, which `serve` or `up` will try again.")
            raise
        # The user may have edited it while the question waited.
        if _list_launches(stack) <= launches and _read(path) in (text.encode(), before[path]):
            with suppress(OSError):
                _put_back(before)
                if is_new_project and not project.stacks():
                    shutil.rmtree(project.ensure_state())
                    shutil.rmtree(project.root)
                if isinstance(error, LlamaliftError):
                    was_there = before[path] is not None
                    error.note(f"{path} is as it was." if was_there else "No stack file was kept.")
        raise


def _list_launches(stack: Stack) -> set[tuple[str | None, float]]:
    """Return a mark of each machine that the stack has, or last had."""
    histories = records.histories(stack.project, stack.name)
    machines = [*records.load(stack.project, stack.name), *(each.machine for each in histories)]
    return {(machine.token or machine.id, machine.launched_at) for machine in machines}


def _read(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def _put_back(files: dict[Path, bytes | None]) -> None:
    for path, content in files.items():
        if content is None:
            path.unlink(missing_ok=True)
        else:
            write_whole(path, content, stat.S_IMODE(path.stat().st_mode))
