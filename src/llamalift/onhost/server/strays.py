"""Finding and ending a stack's server by its processes, when its folder cannot name them."""

import os
import re
import signal
import time
from pathlib import Path

from llamalift.debug import suppress
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.system import processes

MONITOR_MODULE = r"llamalift\.onhost\.(?:server\.monitor|sentry)"
"""Matches the monitor in a command line. A server that 0480b24 started has the second name."""

_SECONDS_TO_END = 15


def find_processes(label: str) -> dict[int, Path]:
    """Return the processes of the stack's server, each with the folder that it was started from.

    Anyone can read the monitor's command line. An engine that has lost its monitor is known by a
    variable, which its own children inherit.
    """
    folder = rf"(/[^\0]*?/{re.escape(label)})"
    monitor = re.compile(rf"{MONITOR_MODULE} as s; s\.main\(\)[\0 ]{folder}/agent-")
    engine = re.compile(rf"[\0 ]LLAMA_CACHE={folder}/server/no-cache")
    found: dict[int, Path] = {}
    for pid, text in processes.read_all_with_variables().items():
        if match := monitor.search(text):
            found |= dict.fromkeys([pid, *processes.list_children(pid)], Path(match[1]))
        elif match := engine.search(text):
            found[pid] = Path(match[1])
    return found


def end_processes(root: Path) -> None:
    """End the server that was started from this folder. Raise `HostError` if it stays."""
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
    return [pid for pid, folder in find_processes(root.name).items() if folder == root]


def _send(pid: int, number: signal.Signals) -> None:
    try:
        os.kill(pid, number)
    except PermissionError:
        raise HostError(
            f"The server still runs, since its process {pid} is another user's.",
            remedy="Run `llamalift down` with the login that ran `up`.",
        ) from None
