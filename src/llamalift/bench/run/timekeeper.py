"""A process beside `bench` that stops one rented machine in time, should `bench` not do so.

It outlives a `bench` that is killed or suspended, but not the computer. Until it is needed it only
waits, so it imports the rest of llamalift late.
"""

import os
import select
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

_POLL_SECONDS = 1
_RETRY_SECONDS = 30
_LONGEST_TRYING = 86400


class StopTimes(NamedTuple):
    """When a machine has to be stopped, by the wall clock."""

    stop_at: float
    """When the stop has to begin."""
    deadline: float
    idle_seconds: float
    """How long the machine may stand idle once its `bench` has gone."""


def start_timekeeper(
    root: Path, stack: str, throwaway: str, times: StopTimes
) -> "subprocess.Popen[bytes]":
    """Start the timekeeper of a throwaway stack. The caller kills it once the machine ends."""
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
        if select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
            return True
    return False


def _keep_time(root: Path, stack: str, throwaway: str, times: StopTimes) -> None:
    orphaned = _await_end_of_bench(times.deadline)
    due = min(times.stop_at, time.time() + times.idle_seconds) if orphaned else times.deadline

    from llamalift.bench.run.cleanup import stop_overdue
    from llamalift.bench.run.journal import Journal
    from llamalift.project.project import Project
    from llamalift.values.intent import Intent

    intent = Intent.from_variables(os.environ)
    journal = Journal(Project(root), stack)
    while time.time() < times.deadline + _LONGEST_TRYING:
        # The next `bench` or `reap` may come first.
        leases = [each for each in journal.read().leases if each.stack == throwaway]
        if not (leases and leases[0].billing):
            return
        if time.time() >= due:
            if stop_overdue(journal, leases[0], intent):
                return
            due = time.time() + _RETRY_SECONDS
        time.sleep(_POLL_SECONDS)


if __name__ == "__main__":
    _keep_time(Path(sys.argv[1]), sys.argv[2], sys.argv[3], StopTimes(*map(float, sys.argv[4:])))
