"""Which process started which."""

import re
from collections.abc import Iterator
from pathlib import Path

from llamalift.onhost.system.shell import answer, read_text

_ZOMBIE = "Z"


def children(pid: int | None) -> dict[int, str]:
    """Return those that live, each with its command line."""
    return {child: words for child, state, words in _list_children(pid) if state != _ZOMBIE}


def has_dead_child(pid: int | None) -> bool:
    """Return whether a child has ended, and the process has not yet taken note of it."""
    return any(state == _ZOMBIE for _, state, _ in _list_children(pid))


def _list_children(pid: int | None) -> Iterator[tuple[int, str, str]]:
    """Yield each child's id, state and command line."""
    if not pid:
        return
    if not Path("/proc/self").exists():
        listing = answer(["ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "state=", "-o", "args="])
        rows = re.findall(r"(?m)^ *(\d+) +(\d+) +(\S)\S* +(.*)", listing)
        for child, parent, state, words in rows:
            if int(parent) == pid:
                yield int(child), state, words
        return
    for folder in Path("/proc").glob("[0-9]*"):
        status = read_text(folder / "stat").rpartition(") ")[2].split()[:2]
        if status[1:] == [str(pid)]:
            yield int(folder.name), status[0], read_text(folder / "cmdline").replace("\0", " ")
