"""How far a piece of work has come."""

import re
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

SEPARATOR = " | "
# A step's first words are shown at once, since it may then be silent for long.
_PROMPT_REPORTS = 2


@dataclass(frozen=True)
class Progress:
    """One report of a step: its words, and how far a transfer has come."""

    text: str
    done: int | None = None
    total: int | None = None
    """Bytes, when the work is a transfer."""
    lasting: bool = False
    """It gets a line of its own, which stays whatever becomes of the work."""


Report = Callable[[Progress], None]


def ignore(progress: Progress) -> None:
    """Take a report and show nothing."""


class _FirstSight(NamedTuple):
    time: float
    done: int
    total: int


class ProgressMeter:
    """Puts progress into words, with the time left at the rate seen so far."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._start: _FirstSight | None = None

    def describe(self, progress: Progress) -> str:
        """Return the report's text, with a transfer's size, rate and time left."""
        done = progress.done
        total = progress.total
        if done is None or not total:
            return progress.text
        # A resumed transfer starts above zero, so the rate counts from the first sight of it.
        if self._start is None or self._start.total != total or done < self._start.done:
            self._start = _FirstSight(self._clock(), done, total)
        elapsed = self._clock() - self._start.time
        moved = done - self._start.done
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
        """Make an empty line. While steps report without pause, it shows every `interval` s."""
        self._on_status = on_status
        self._on_finished = on_finished
        self._interval = interval
        self._meters: dict[str, ProgressMeter] = defaultdict(ProgressMeter)
        self._running: dict[str, str] = {}
        self._reports: Counter[str] = Counter()
        self._shown = ""
        self._shown_at = 0.0
        self._lock = threading.Lock()

    def progress(self, step: str, progress: Progress) -> None:
        """Take a step's report, and show the line if that is due."""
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
        """Show how a step ended, and take it off the line."""
        with self._lock:
            self._running.pop(step, None)
            self._on_finished(f"{step}: {outcome}")
            self._show()

    def report(self, step: str) -> Report:
        """Return the callback through which one step reports."""
        return lambda progress: self.progress(step, progress)

    def _show(self) -> None:
        line = SEPARATOR.join(f"{name}: {text}" for name, text in self._running.items())
        if line and line != self._shown:
            self._shown = line
            self._shown_at = time.monotonic()
            self._on_status(line)


def size(count: float) -> str:
    """Return a number of bytes as kB, MB or GB."""
    if count >= 1e9:
        return f"{count / 1e9:.2f} GB"
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.0f} kB"


def duration(seconds: float) -> str:
    """Return a length of time in words, such as `2 min 5 s`."""
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def parse_duration(text: str) -> float:
    """Return the seconds in `2h`, `1.5 hours` or `1h 30m`."""
    names = "d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?"
    part = rf"\s*(\d{{1,9}}(?:\.\d*)?|\.\d+)\s*({names})"
    if not re.fullmatch(f"(?:{part}(?![a-z]))+", words := text.strip().lower()):
        raise ValueError(f"{text} is not a length of time. Write it as 2h, 45m or 1h30m.")
    units = {"d": 86400, "h": 3600, "m": 60, "s": 1}
    return sum(float(number) * units[unit[0]] for number, unit in re.findall(part, words))
