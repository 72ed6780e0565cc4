"""Finding and ending a stack's server by its processes, when its folder cannot name them."""

import os
import re
import signal
import time
from pathlib import Path

from llamalift.debug import suppress
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.system import processes
from llamalift.onhost.system.shell import answer, read_text

MONITOR_MODULE = r"llamalift\.onhost\.(?:server\.monitor|sentry)"
"""Matches the monitor in a command line. A server that 0480b24 started has the second name."""

_SECONDS_TO_END = 15


def find(label: str) -> dict[int, Path]:
    """Return the processes of the stack's server, each with the folder that it was started from.

    Anyone can read the sentry's command line. An engine that has lost its sentry is known by a
    variable, which its own children inherit.
    """
    folder = rf"(/[^\0]*?/{re.escape(label)})"
    sentry = re.compile(rf"{MONITOR_MODULE} as s; s\.main\(\)[\0 ]{folder}/agent-")
    engine = re.compile(rf"[\0 ]LLAMA_CACHE={folder}/server/no-cache")
    found: dict[int, Path] = {}
    for pid, text in _processes().items():
        if match := sentry.search(text):
            found |= dict.fromkeys([pid, *processes.children(pid)], Path(match[1]))
        elif match := engine.search(text):
            found[pid] = Path(match[1])
    return found


def end(root: Path) -> None:
    """End the server that was started from this folder. Raises HostError unless it has ended."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        for pid in _of_folder(root):
            with suppress(ProcessLookupError):
                _send(pid, number)
        deadline = time.monotonic() + _SECONDS_TO_END
        while (left := _of_folder(root)) and time.monotonic() < deadline:
            time.sleep(0.1)
        if not left:
            return
    raise HostError(
        f"The server's process {min(left)} still runs, although it was killed. A process that "
        "waits for a disk or a GPU's driver cannot end; restart the host."
    )


def _of_folder(root: Path) -> list[int]:
    return [pid for pid, folder in find(root.name).items() if folder == root]


def _send(pid: int, number: signal.Signals) -> None:
    try:
        os.kill(pid, number)
    except PermissionError:
        raise HostError(
            f"The server still runs, since its process {pid} is another user's. Run "
            "`llamalift down` with the login that ran `up`."
        ) from None


def _processes() -> dict[int, str]:
    """Return each process's command line, followed by its environment where that can be read."""
    if not Path("/proc/self").exists():
        listing = answer(["ps", "-AEww", "-o", "pid=,command="])
        return {int(pid): text for pid, text in re.findall(r"(?m)^\s*(\d+) (.*)", listing)}
    return {
        int(folder.name): read_text(folder / "cmdline") + read_text(folder / "environ")
        for folder in Path("/proc").glob("[0-9]*")
    }
