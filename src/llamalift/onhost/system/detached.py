"""The server as a detached process, where there is no systemd or no root."""

import fcntl
import os
import signal
import subprocess
from pathlib import Path

from llamalift.debug import suppress
from llamalift.files import await_unlocked, is_locked
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.server import monitor

_STOP_SECONDS = 15


def _lock(root: Path) -> Path:
    return root / "server" / "pid"


def main_pid(root: Path) -> int | None:
    return int(_lock(root).read_text() or 0) or None if is_locked(_lock(root)) else None


def start(root: Path, needs: list[str] | None, log: Path, env: dict[str, str]) -> None:
    """As root the server runs as `nobody`, if that user can read what it `needs`."""
    drop = os.geteuid() == 0 and needs is not None and _open_to_nobody(needs)
    with suppress(FileNotFoundError):
        log.replace(f"{log}.previous")
    with _lock(root).open("w") as lock, log.open("w") as output:
        # The server inherits the lock, and so holds it for exactly as long as it lives.
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = subprocess.Popen(
            monitor.command(root, "again", *["nobody"] * drop),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd="/",
            env=env,
            pass_fds=[lock.fileno()],
            start_new_session=True,
        )
        lock.write(str(process.pid))


def stop(root: Path) -> None:
    """End the sentry and all that it started, also if they are suspended or it was killed."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        if pid := main_pid(root):
            # macOS refuses to signal a group whose members have all just ended.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, number)
                os.killpg(pid, signal.SIGCONT)
        await_unlocked(_lock(root), _STOP_SECONDS)
    if pid := main_pid(root):
        raise HostError(
            f"The server (process group {pid}) does not end, even on SIGKILL. If the GPU's driver "
            "hangs, reboot the host."
        )


def _open_to_nobody(paths: list[str]) -> bool:
    try:
        return all(subprocess.call(["test", "-r", path], **monitor.NOBODY) == 0 for path in paths)
    except OSError:
        return False
