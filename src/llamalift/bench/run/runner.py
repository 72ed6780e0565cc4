"""Running the machines of a matrix, several at once, within the budget."""

import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from llamalift.bench.matrix.budget import granted_hours, left_of, wanted_hours, working_seconds
from llamalift.bench.matrix.estimate import seconds_for
from llamalift.bench.matrix.planning import Batch
from llamalift.bench.matrix.workload import Workload
from llamalift.bench.run.journal import Journal
from llamalift.bench.run.worker import Worker
from llamalift.project.bench_leases import Lease
from llamalift.signals import handling_stop_signals
from llamalift.spec.stack import Spec
from llamalift.values.progress import ProgressLine, duration

_INTERRUPTED = "The run was interrupted."
_ONE_STILL_BILLS = (
    "Another machine may still be billing, so no more are rented. Run `llamalift bench` again to "
    "stop it and go on."
)
_TICK = 0.1


@dataclass
class Runner:
    journal: Journal
    spec: Spec
    load: Workload
    board: ProgressLine
    axes: list[str]
    on_result: Callable[[], None]
    workers: list[Worker] = field(default_factory=list)
    unreached: dict[str, str] = field(default_factory=dict)
    """Why a cell was not tried, by its key."""
    interrupted: bool = False
    _running: dict[threading.Thread, Worker] = field(default_factory=dict)

    def run(self, batches: list[Batch]) -> None:
        """In the main thread. Returns only when every machine has been dealt with."""
        waiting = list(batches)
        with handling_stop_signals(self._note_signal):
            try:
                while (waiting or self._running) and not self.interrupted:
                    waiting = [batch for batch in waiting if not self._start(batch)]
                    if not self._running:
                        break
                    self._until_one_ends()
            except BaseException:
                self.interrupted = True
                raise
            finally:
                while self._running:
                    self._until_one_ends()
        for batch in waiting:
            self._leave(batch, _INTERRUPTED if self.interrupted else self._why_unrented(batch))
        for worker in self.workers:
            if worker.stopped:
                self._leave(worker.batch, worker.stopped)

    def _start(self, batch: Batch) -> bool:
        full = len(self._running) >= self.spec.bench.at_once
        if full or self.interrupted or self._one_still_bills():
            return False
        hours, estimate = 0.0, seconds_for(batch, self.load)
        if batch.offer:
            hours = granted_hours(self.spec, estimate, batch.price, self._left(), not self._running)
            if not hours:
                return False
        name = f"bench-{self.journal.stack[:20]}-{secrets.token_hex(3)}"
        lease = Lease(stack=name, price=batch.price, hours=hours, started=time.time())
        self.journal.note(lease)
        worker = Worker(
            self.journal, lease, batch, self.load, self.board, self.axes, self.on_result
        )
        thread = threading.Thread(target=worker.run, name=name)
        self.workers.append(worker)
        self._running[thread] = worker
        thread.start()
        return True

    def _until_one_ends(self) -> None:
        while all(thread.is_alive() for thread in self._running):
            for worker in self._running.values():
                lease = worker.lease
                if self.interrupted:
                    if not worker.stopped:
                        self.board.finished(worker.batch.name, "interrupted, so it is cleared away")
                    worker.stop(_INTERRUPTED)
                elif lease.hours and time.time() - lease.started >= working_seconds(lease.hours):
                    worker.stop(
                        f"Its machine was stopped at its deadline of {duration(lease.hours * 3600)}"
                        f", for which ${lease.price * lease.hours:.2f} of the budget was set "
                        "aside. Run `llamalift bench` again to go on; bench.max_hours and "
                        "bench.budget give it longer."
                    )
            time.sleep(_TICK)
        self._running = {t: worker for t, worker in self._running.items() if t.is_alive()}

    def _left(self) -> float:
        return left_of(self.spec.bench.budget, self.journal.read().leases)

    def _one_still_bills(self) -> bool:
        """Its stop failed, so nobody can tell what is left of the budget."""
        running = {worker.lease.stack for worker in self._running.values()}
        return any(
            lease.billing for lease in self.journal.read().leases if lease.stack not in running
        )

    def _why_unrented(self, batch: Batch) -> str:
        if self._one_still_bills():
            return _ONE_STILL_BILLS
        hours = wanted_hours(self.spec, seconds_for(batch, self.load))
        return (
            f"The budget has ${max(0, self._left()):.2f} left, and {duration(hours * 3600)} of "
            f"{batch.name} may cost ${batch.price * hours:.2f}. Raise bench.budget, and run "
            "`llamalift bench` again to go on."
        )

    def _leave(self, batch: Batch, why: str) -> None:
        self.unreached |= {cell.key: why for cell in batch.cells}

    def _note_signal(self, *_: object) -> None:
        """Only note it: however often one comes, it must not keep a machine from being stopped."""
        self.interrupted = True
