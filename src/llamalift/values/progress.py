"""How far a piece of work has come."""

import re
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass

SEPARATOR = " | "
# A step's first words are shown at once, since it may then be silent for long.
_PROMPT_REPORTS = 2


@dataclass(frozen=True)
class Progress:
    text: str
    done: int | None = None
    total: int | None = None
    """Bytes, when the work is a transfer."""
    lasting: bool = False
    """It gets a line of its own, which stays whatever becomes of the work."""


Report = Callable[[Progress], None]


def ignore(progress: Progress) -> None:
    """The report for callers that show nothing."""


class ProgressMeter:
    """Puts progress into words, with the time left at the rate seen so far."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._start: tuple[float, int, int] | None = None

    def describe(self, progress: Progress) -> str:
        done, total = progress.done, progress.total
        if done is None or not total:
            return progress.text
        # A resumed transfer starts above zero, so the rate counts from the first sight of it.
        if self._start is None or self._start[2] != total or done < self._start[1]:
            self._start = (self._clock(), done, total)
        elapsed, moved = self._clock() - self._start[0], done - self._start[1]
        words = f"{progress.text} {size(done)} of {size(total)}"
        if moved <= 0 or elapsed <= 0 or done >= total:
            return words
        rate = moved / elapsed
        return f"{words}, {size(rate)}/s, {duration((total - done) / rate)} left"


class ProgressLine:
    """Joins the progress of every running step into one line."""

    def __init__(
        self, on_status: Callable[[str], None], on_finished: Callable[[str], None], interval: float
    ) -> None:
        """`interval` is the seconds between statuses while steps report without pause."""
        self._on_status, self._on_finished, self._interval = on_status, on_finished, interval
        self._meters: dict[str, ProgressMeter] = defaultdict(ProgressMeter)
        self._running: dict[str, str] = {}
        self._reports: Counter[str] = Counter()
        self._shown, self._shown_at = "", 0.0
        self._lock = threading.Lock()

    def progress(self, step: str, progress: Progress) -> None:
        with self._lock:
            if progress.lasting:
                self._on_finished(f"{step}: {progress.text}")
                return
            self._running[step] = self._meters[step].describe(progress).replace(SEPARATOR, " ")
            self._reports[step] += 1
            due = time.monotonic() - self._shown_at >= self._interval
            if due or self._reports[step] <= _PROMPT_REPORTS:
                self._show()

    def finished(self, step: str, outcome: str) -> None:
        with self._lock:
            self._running.pop(step, None)
            self._on_finished(f"{step}: {outcome}")
            self._show()

    def report(self, step: str) -> Report:
        return lambda progress: self.progress(step, progress)

    def _show(self) -> None:
        line = SEPARATOR.join(f"{name}: {text}" for name, text in self._running.items())
        if line and line != self._shown:
            self._shown, self._shown_at = line, time.monotonic()
            self._on_status(line)


def size(count: float) -> str:
    if count >= 1e9:
        return f"{count / 1e9:.2f} GB"
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.0f} kB"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def parse_duration(text: str) -> float:
    """The seconds in `2h`, `1.5 hours` or `1h 30m`."""
    names = "d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?"
    part = rf"\s*(\d{{1,9}}(?:\.\d*)?|\.\d+)\s*({names})"
    if not re.fullmatch(f"(?:{part}(?![a-z]))+", words := text.strip().lower()):
        raise ValueError(f"{text} is not a length of time. Write it as 2h, 45m or 1h30m.")
    units = {"d": 86400, "h": 3600, "m": 60, "s": 1}
    return sum(float(number) * units[unit[0]] for number, unit in re.findall(part, words))


Meter = ProgressMeter  # TRANSITION
