"""A stack's run as far as it has come: its machines, what they cost, and its results."""

import fcntl
import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from llamalift.bench.results import Result
from llamalift.debug import suppress
from llamalift.errors import BadInput, LlamaliftError
from llamalift.files import write_whole
from llamalift.project.bench_leases import JOURNAL_FILE, LOCK_FILE, Lease, journal_folder
from llamalift.project.project import Project
from llamalift.targets.polling import poll
from llamalift.values.base import Value

# Whoever only asks whether the lock is held, holds it for a moment.
_LOCK_SECONDS = 0.5


class JournalInUse(LlamaliftError):
    """A live process has the journal."""


class BenchRun(Value):
    """One run through a matrix, which may take several commands if it is cut."""

    format: Literal[1] = 1
    started: float
    finished: bool = False
    leases: tuple[Lease, ...] = ()
    results: tuple[Result, ...] = ()

    @property
    def spent(self) -> float:
        """The USD that its machines cost, as far as they have ended."""
        return sum(lease.spent or 0 for lease in self.leases)

    @property
    def uncleared(self) -> list[Lease]:
        """The leases of which something may be left."""
        return [lease for lease in self.leases if not lease.cleared]

    def successor(self) -> "BenchRun":
        """Return a new run. It owes nothing, but still has to clear what this one could not."""
        left = tuple(lease.model_copy(update={"spent": 0.0}) for lease in self.uncleared)
        return BenchRun(started=time.time(), leases=left)


class Journal:
    """The file that holds a stack's `BenchRun`, and the lock of whoever works on it."""

    def __init__(self, project: Project, stack: str) -> None:
        self.project = project
        self.stack = stack
        self.folder = journal_folder(project, stack)
        self._path = self.folder / JOURNAL_FILE
        self._writing = threading.Lock()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Hold the journal for the block, or raise `JournalInUse`.

        The lock ends with its process, so a journal that can be had has no live `bench`.
        """
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / LOCK_FILE).open("a") as file:
            for _ in poll(_LOCK_SECONDS):
                with suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
            else:
                raise JournalInUse(
                    f"Another `bench` of the stack {self.stack} is running, or `reap` is clearing "
                    "up after one.",
                    remedy="Wait for it to end.",
                )
            yield

    def pid_file(self, lease: Lease) -> Path:
        """Return the file by which the Pulumi of a throwaway stack is found after a kill."""
        return self.folder / f"{lease.stack}.pid"

    def read(self) -> BenchRun:
        """Return the last run, or a new one if there was none."""
        try:
            data = json.loads(self._path.read_bytes())
            if data["format"] > 1:
                raise BadInput(
                    f"{self._path} was written by a newer llamalift.", remedy="Upgrade this one."
                )
            return BenchRun.model_validate(data)
        except FileNotFoundError:
            return BenchRun(started=time.time())
        except (ValueError, KeyError, TypeError):
            raise BadInput(
                f"{self._path} is damaged. Stop any bench-* stack that `llamalift status --all` "
                "shows with `llamalift down -s NAME`, then delete the file."
            ) from None

    def write(self, run: BenchRun) -> None:
        """Replace the journal's run."""
        write_whole(self._path, run.model_dump_json(indent=1))

    def save_lease(self, lease: Lease) -> None:
        """Add a lease, or replace the one of its stack. Any thread may."""
        with self._writing:
            run = self.read()
            leases = {each.stack: each for each in (*run.leases, lease)}
            self.write(run.model_copy(update={"leases": tuple(leases.values())}))

    def mark_cleared(self, lease: Lease) -> None:
        """Write down that nothing is left of a lease."""
        self.save_lease(lease.model_copy(update={"cleared": True}))

    def add_result(self, result: Result) -> None:
        """Add a cell's result. Any thread may."""
        with self._writing:
            run = self.read()
            self.write(run.model_copy(update={"results": (*run.results, result)}))
