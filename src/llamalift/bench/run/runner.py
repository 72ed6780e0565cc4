"""Running the machines of a matrix, several at once, within the budget."""

import secrets
import threading
import time
from dataclasses import dataclass, field

from llamalift.bench.matrix.budget import granted_hours, left_of, wanted_hours, working_seconds
from llamalift.bench.matrix.estimate import estimate_seconds
from llamalift.bench.matrix.planning import Batch
from llamalift.bench.run.worker import RunContext, Worker
from llamalift.project.bench_leases import Lease
from llamalift.signals import handling_stop_signals
from llamalift.values.progress import duration

_INTERRUPTED = "The run was interrupted."
_ONE_STILL_BILLS = (
    "Another machine may still be billing, so no more are rented. Run `llamalift bench` again to "
    "stop it and go on."
)
_POLL_SECONDS = 0.1


@dataclass
class Runner:
    """Starts a worker for each batch that the budget allows, and holds it to its deadline."""

    context: RunContext
    unreached: dict[str, str] = field(default_factory=dict)
    """Why a cell was not tried, by its key."""
    _interrupted: bool = False
    _workers: list[Worker] = field(default_factory=list)
    _running: dict[threading.Thread, Worker] = field(default_factory=dict)

    @property
    def failures(self) -> dict[str, str]:
        """Why a cell failed, by its key."""
        return {key: why for worker in self._workers for key, why in worker.failures.items()}

    @property
    def problems(self) -> list[str]:
        """Why something of a throwaway stack is left."""
        return [worker.problem for worker in self._workers if worker.problem]

    def run(self, batches: list[Batch]) -> None:
        """Run the batches, from the main thread. Return only when each machine is dealt with."""
        waiting = list(batches)
        with handling_stop_signals(self._note_signal):
            try:
                while (waiting or self._running) and not self._interrupted:
                    waiting = [batch for batch in waiting if not self._start(batch)]
                    if not self._running:
                        break
                    self._wait_for_one()
            except BaseException:
                self._interrupted = True
                raise
            finally:
                while self._running:
                    self._wait_for_one()
        for batch in waiting:
            self._mark_unreached(
                batch, _INTERRUPTED if self._interrupted else self._why_unrented(batch)
            )
        for worker in self._workers:
            if worker.stopped:
                self._mark_unreached(worker.batch, worker.stopped)

    def _start(self, batch: Batch) -> bool:
        """Start a batch's worker, if there is room and money for it now. Return whether it did."""
        spec = self.context.spec
        journal = self.context.journal
        if len(self._running) >= spec.bench.at_once or self._interrupted or self._one_still_bills():
            return False
        hours = 0.0
        if batch.offer:
            estimate = estimate_seconds(batch, self.context.load)
            left = self._read_budget_left() - batch.download_cost
            hours = granted_hours(spec, estimate, batch.price, left, alone=not self._running)
            if not hours:
                return False
        name = f"bench-{journal.stack[:20]}-{secrets.token_hex(3)}"
        lease = Lease(
            stack=name,
            price=batch.price,
            hours=hours,
            started=time.time(),
            download_cost=batch.download_cost,
        )
        journal.save_lease(lease)
        worker = Worker(self.context, lease, batch)
        thread = threading.Thread(target=worker.run, name=name)
        self._workers.append(worker)
        self._running[thread] = worker
        thread.start()
        return True

    def _wait_for_one(self) -> None:
        while all(thread.is_alive() for thread in self._running):
            for worker in self._running.values():
                self._stop_if_due(worker)
            time.sleep(_POLL_SECONDS)
        self._running = {t: worker for t, worker in self._running.items() if t.is_alive()}

    def _stop_if_due(self, worker: Worker) -> None:
        """Tell a worker to stop if the run was interrupted, or its machine's time is up."""
        lease = worker.lease
        if self._interrupted:
            if not worker.stopped:
                news = "interrupted, so it is cleared away"
                self.context.progress.finished(worker.batch.name, news)
            worker.stop(_INTERRUPTED)
        elif lease.hours and time.time() - lease.started >= working_seconds(lease.hours):
            worker.stop(
                f"Its machine was stopped at its deadline of {duration(lease.hours * 3600)}, for "
                f"which ${lease.share:.2f} of the budget was set aside. Run `llamalift bench` "
                "again to go on; bench.max_hours and bench.budget give it longer."
            )

    def _read_budget_left(self) -> float:
        return left_of(self.context.spec.bench.budget, self.context.journal.read().leases)

    def _one_still_bills(self) -> bool:
        """Return whether a stop has failed, so that nobody can tell what budget is left."""
        running = {worker.lease.stack for worker in self._running.values()}
        return any(
            lease.billing
            for lease in self.context.journal.read().leases
            if lease.stack not in running
        )

    def _why_unrented(self, batch: Batch) -> str:
        if self._one_still_bills():
            return _ONE_STILL_BILLS
        hours = wanted_hours(self.context.spec, estimate_seconds(batch, self.context.load))
        left = max(0, self._read_budget_left())
        return (
            f"The budget has ${left:.2f} left, and {duration(hours * 3600)} of "
            f"{batch.name} may cost ${batch.cost_of(hours):.2f}. Raise bench.budget, and run "
            "`llamalift bench` again to go on."
        )

    def _mark_unreached(self, batch: Batch, why: str) -> None:
        self.unreached |= {cell.key: why for cell in batch.cells}

    def _note_signal(self, *_: object) -> None:
        """Only note a signal: however often one comes, it must keep no machine running."""
        self._interrupted = True
