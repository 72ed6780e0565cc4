"""What the system says of a service's processes: whether they are suspended, and at work."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from llamalift.onhost.system.shell import answer, read_text


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    group: int
    state: str
    cpu_seconds: float
    paged_in: int
    """Bytes that are resident, or were faulted in. This grows while it reads a model."""

    @property
    def is_suspended(self) -> bool:
        """Whether a signal such as SIGSTOP has stopped it."""
        return self.state == "T"


def processes_of(leaders: Iterable[int | None]) -> list[Process]:
    """Return these processes, their descendants, and what a dead one has left in its group."""
    pids = {pid for pid in leaders if pid}
    if not pids:
        return []
    table = [process for process in _list_processes() if process.state != "Z"]
    pids |= {process.pid for process in table if process.group in pids}
    while more := {process.pid for process in table if process.parent in pids} - pids:
        pids |= more
    return [process for process in table if process.pid in pids]


def is_suspended(leader: int | None) -> bool:
    """Return whether this process, or any that it started, is suspended."""
    return any(process.is_suspended for process in processes_of([leader]))


def _list_processes() -> Iterator[Process]:
    return _from_proc() if Path("/proc/self").exists() else _from_ps()


def _from_proc() -> Iterator[Process]:
    ticks, page = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")
    for folder in Path("/proc").glob("[0-9]*"):
        # These are the fields of proc(5) from the third on.
        if fields := read_text(folder / "stat").rpartition(") ")[2].split():
            yield Process(
                pid=int(folder.name),
                parent=int(fields[1]),
                group=int(fields[2]),
                state=fields[0],
                cpu_seconds=(int(fields[11]) + int(fields[12])) / ticks,
                paged_in=(int(fields[9]) + int(fields[21])) * page,
            )


def _from_ps() -> Iterator[Process]:
    columns = ("pid", "ppid", "pgid", "rss", "state", "time")
    listing = answer(["ps", "-A", *(word for name in columns for word in ("-o", f"{name}="))])
    row = r"(?m)^ *(\d+) +(\d+) +(\d+) +(\d+) +(\S)\S* +(?:\d+-)?([\d:.]+) *$"
    for pid, parent, group, resident, state, clock in re.findall(row, listing):
        parts = reversed(clock.split(":"))
        seconds = sum(float(part) * 60**place for place, part in enumerate(parts))
        yield Process(int(pid), int(parent), int(group), state, seconds, int(resident) << 10)
