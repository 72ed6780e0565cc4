"""The host's processes: which started which, and whether they are suspended or at work."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from llamalift.debug import suppress
from llamalift.onhost.system.shell import answer, read_text

_ZOMBIE = "Z"
_SUSPENDED = "T"


class Process(NamedTuple):
    """One process, at the moment when the list was read."""

    pid: int
    parent: int
    group: int
    state: str
    cpu_seconds: float
    paged_in: int
    """Bytes that are in memory, or were faulted in. This grows while it reads a model."""

    @property
    def is_suspended(self) -> bool:
        """Whether a signal such as SIGSTOP has stopped it."""
        return self.state == _SUSPENDED


def list_children(pid: int | None) -> list[int]:
    """Return the children that live."""
    return [child.pid for child in _list_all_children(pid) if child.state != _ZOMBIE]


def has_dead_child(pid: int | None) -> bool:
    """Return whether a child has ended, and the process has not yet taken note of it."""
    return any(child.state == _ZOMBIE for child in _list_all_children(pid))


def list_with_descendants(leaders: Iterable[int | None]) -> list[Process]:
    """Return these processes, their descendants, and what a dead one has left in its group."""
    pids = {pid for pid in leaders if pid}
    if not pids:
        return []
    table = [process for process in _list_processes() if process.state != _ZOMBIE]
    pids |= {process.pid for process in table if process.group in pids}
    while more := {process.pid for process in table if process.parent in pids} - pids:
        pids |= more
    return [process for process in table if process.pid in pids]


def is_suspended(leader: int | None) -> bool:
    """Return whether this process, or any that it started, is suspended."""
    return any(process.is_suspended for process in list_with_descendants([leader]))


def is_alive(pid: int) -> bool:
    """Return whether the process lives, more cheaply than systemd would say.

    A container's PID 1 may leave a dead process listed for ever.
    """
    try:
        with suppress(PermissionError):
            os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return _read_stat(pid)[:1] != [_ZOMBIE]


def read_command(pid: int) -> str:
    """Return the process's command line, with spaces between the words. Empty if it has ended."""
    if not _has_proc():
        return answer(["ps", "-ww", "-o", "args=", "-p", str(pid)])
    return read_text(Path(f"/proc/{pid}/cmdline")).replace("\0", " ")


def read_all_with_variables() -> dict[int, str]:
    """Return each process's command line, followed by its environment where that can be read."""
    if not _has_proc():
        listing = answer(["ps", "-AEww", "-o", "pid=,command="])
        return {int(pid): text for pid, text in re.findall(r"(?m)^\s*(\d+) (.*)", listing)}
    return {
        int(folder.name): read_text(folder / "cmdline") + read_text(folder / "environ")
        for folder in Path("/proc").glob("[0-9]*")
    }


def _has_proc() -> bool:
    return Path("/proc/self").exists()


def _list_all_children(pid: int | None) -> list[Process]:
    if not pid:
        return []
    return [process for process in _list_processes() if process.parent == pid]


def _list_processes() -> Iterator[Process]:
    return _from_proc() if _has_proc() else _from_ps()


def _read_stat(pid: int) -> list[str]:
    """Return the fields of proc(5) from the third on, or none."""
    return read_text(Path(f"/proc/{pid}/stat")).rpartition(") ")[2].split()


def _from_proc() -> Iterator[Process]:
    clock_rate = os.sysconf("SC_CLK_TCK")
    page_bytes = os.sysconf("SC_PAGE_SIZE")
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        if fields := _read_stat(pid):
            yield Process(
                pid=pid,
                parent=int(fields[1]),
                group=int(fields[2]),
                state=fields[0],
                cpu_seconds=(int(fields[11]) + int(fields[12])) / clock_rate,
                paged_in=(int(fields[9]) + int(fields[21])) * page_bytes,
            )


def _from_ps() -> Iterator[Process]:
    columns = ("pid", "ppid", "pgid", "rss", "state", "time")
    listing = answer(["ps", "-A", *(word for name in columns for word in ("-o", f"{name}="))])
    row = r"(?m)^ *(\d+) +(\d+) +(\d+) +(\d+) +(\S)\S* +(?:\d+-)?([\d:.]+) *$"
    for pid, parent, group, kib, state, clock in re.findall(row, listing):
        parts = reversed(clock.split(":"))
        seconds = sum(float(part) * 60**place for place, part in enumerate(parts))
        yield Process(int(pid), int(parent), int(group), state, seconds, int(kib) << 10)
