"""The progress of everything that is running, as one line."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable

from llamalift.values.progress import Meter, Progress, Report

SEPARATOR = " | "


class Board:
    def __init__(
        self, on_status: Callable[[str], None], on_finished: Callable[[str], None], interval: float
    ) -> None:
        """`on_status` is called at most once in `interval` seconds, but for a step's first word."""
        self._on_status, self._on_finished, self._interval = on_status, on_finished, interval
        self._meters: dict[str, Meter] = defaultdict(Meter)
        self._running: dict[str, str] = {}
        self._announced: set[str] = set()
        self._shown = ("", 0.0)
        self._lock = threading.Lock()

    def progress(self, step: str, progress: Progress) -> None:
        with self._lock:
            self._running[step] = self._meters[step].describe(progress).replace(SEPARATOR, " ")
            line = SEPARATOR.join(f"{name}: {text}" for name, text in self._running.items())
            first = bool(progress.total) and step not in self._announced
            due = time.monotonic() - self._shown[1] >= self._interval
            if line != self._shown[0] and (first or due):
                self._announced |= {step} if first else set()
                self._shown = (line, time.monotonic())
                self._on_status(line)

    def finished(self, step: str, outcome: str) -> None:
        with self._lock:
            self._running.pop(step, None)
            self._on_finished(f"{step}: {outcome}")

    def report(self, step: str) -> Report:
        return lambda progress: self.progress(step, progress)
