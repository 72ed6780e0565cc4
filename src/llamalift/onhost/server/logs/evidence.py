"""What tells how a server ended: its log, and the words of systemd, the kernel and Docker."""

import json
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict

from llamalift.debug import suppress
from llamalift.onhost.runtime.calls import call
from llamalift.onhost.system.paths import Paths
from llamalift.onhost.system.shell import answer, exists, sudo

LOG_BYTES = 2 << 20
# systemd waits this long before a restart, so nothing within it is about another start.
_MARGIN_SECONDS = 4
_DAY_SECONDS = 86400
_MOST_LINES = "--lines=5000"
_OF_KERNEL = re.compile(r"NVRM|amdgpu|oom-kill|Killed process|segfault|traps: ")


class UnitLog(TypedDict):
    """A systemd unit's name, and what the journal has of it."""

    name: str
    log: str


def read_log_ends(path: Path) -> str:
    """Return a log, or a long one's two ends: the load, and a later start or a crash."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(LOG_BYTES)
                file.seek(max(len(head), path.stat().st_size - LOG_BYTES))
                return (head + file.read(LOG_BYTES)).decode(errors="replace")
    return ""


def read_last_start(root: Path, *, running: bool) -> str:
    """Return the log of a stack's server, and after it what the journal has said since."""
    log = Paths(root).log
    if not (text := read_log_ends(log)):
        return ""
    since = _changed(log) if running else _changed(log) - _MARGIN_SECONDS
    return "\n".join([text, *_journal_lines(root, since, time.time())])


@call
def read_previous_start(root: Path) -> str:
    """Return the log of the start before the last, if both were of the server that was proven."""
    log = Paths(root).previous_log
    with suppress(OSError):
        # The next start renamed the file, which set this time.
        if (renamed := log.stat().st_ctime) >= Paths(root).proven.stat().st_mtime:
            since = _changed(log) - _MARGIN_SECONDS
            return "\n".join([read_log_ends(log), *_journal_lines(root, since, renamed)])
    return ""


def find_last_unit() -> UnitLog | None:
    """Return the name and journal of the unit in which a llama-server last ran, within a day."""
    day = f"--since=@{time.time() - _DAY_SECONDS:.0f}"
    entry: dict[str, Any] = {}
    with suppress(ValueError):
        entry = json.loads(_journalctl(day, "--lines=1", "--output=json", "_COMM=llama-server"))
    if not str(unit := entry.get("_SYSTEMD_UNIT")).endswith(".service"):
        return None
    ended = int(entry["__REALTIME_TIMESTAMP"]) / 1e6
    log = _journalctl(day, _MOST_LINES, f"--unit={unit}")
    kernel = _kernel_lines(f"--since=@{ended - _MARGIN_SECONDS:.6f}", _MOST_LINES)
    return {"name": str(unit), "log": "\n".join([log, *kernel])}


def describe_container_ending(state: Mapping[str, Any]) -> str:
    """Word the `State` of a container that has ended as Docker's own tools do."""
    out_of_memory = "OOMKilled\n" if state["OOMKilled"] else ""
    return f"\n{out_of_memory}Exited ({state['ExitCode']})\n"


def _journal_lines(root: Path, since: float, until: float) -> list[str]:
    unit = Paths(root).server_service.unit
    # Where llamalift installed a unit it may use sudo. Elsewhere, trying may be reported.
    as_root = unit.exists()
    window = [f"--since=@{since:.6f}", f"--until=@{until:.6f}", _MOST_LINES]
    of_unit = _journalctl(*window, f"--unit={unit.name}", as_root=as_root)
    return [*_kernel_lines(*window, as_root=as_root), *of_unit.splitlines()]


def _kernel_lines(*window: str, as_root: bool = False) -> list[str]:
    lines = _journalctl(*window, "_TRANSPORT=kernel", as_root=as_root).splitlines()
    return list(filter(_OF_KERNEL.search, lines))


def _journalctl(*words: str, as_root: bool = False) -> str:
    """Ask the journal. Only root and the groups adm and systemd-journal see all of it."""
    if not exists("journalctl"):
        return ""
    return answer([*(sudo() if as_root else []), "journalctl", "--quiet", "--no-pager", *words])


def _changed(path: Path) -> float:
    with suppress(OSError):
        return path.stat().st_mtime
    return 0
