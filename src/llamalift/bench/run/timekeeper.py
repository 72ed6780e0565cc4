"""A process beside `bench` that stops one rented machine in time, should `bench` not do so.

It outlives a `bench` that is killed or suspended, but not the computer. Until it is needed it only
waits, so it imports the rest of llamalift late.
"""

import select
import subprocess
import sys
import time
from pathlib import Path

_TICK = 1
_RETRY_SECONDS = 30
_LONGEST_TRYING = 86400


def start_timekeeper(
    root: Path, stack: str, throwaway: str, times: tuple[float, float, float]
) -> "subprocess.Popen[bytes]":
    """Start it. The caller kills it once the machine has ended.

    `times` are when the stop has to begin, the deadline, and how long the machine may stand idle.
    """
    return subprocess.Popen(
        [sys.executable, "-m", __name__, str(root), stack, throwaway, *map(str, times)],
        cwd="/",
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def _await_end_of_bench(deadline: float) -> bool:
    """Return whether `bench` has ended by then, which closes the pipe."""
    # In short waits, since only the wall clock goes on while the computer sleeps.
    while time.time() < deadline:
        if select.select([sys.stdin], [], [], _TICK)[0]:
            return True
    return False


def _keep_time(root: Path, stack: str, throwaway: str, times: list[float]) -> None:
    stop_at, deadline, idle = times
    orphaned = _await_end_of_bench(deadline)
    due = min(stop_at, time.time() + idle) if orphaned else deadline

    from llamalift.bench.run.cleanup import stop_overdue
    from llamalift.bench.run.journal import Journal
    from llamalift.project.project import Project

    journal = Journal(Project(root), stack)
    while time.time() < deadline + _LONGEST_TRYING:
        # The next `bench` or `reap` may come first.
        leases = [each for each in journal.read().leases if each.stack == throwaway]
        if not (leases and leases[0].billing):
            return
        if time.time() >= due:
            if stop_overdue(journal, leases[0]):
                return
            due = time.time() + _RETRY_SECONDS
        time.sleep(_TICK)


if __name__ == "__main__":
    _keep_time(Path(sys.argv[1]), sys.argv[2], sys.argv[3], [float(t) for t in sys.argv[4:]])
