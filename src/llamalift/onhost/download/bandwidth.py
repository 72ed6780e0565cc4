"""How much of the link the model may take while another job is waiting for its own download."""

import re
import time
from collections.abc import Callable
from pathlib import Path

from llamalift.onhost.download.ranges import CONNECTIONS
from llamalift.onhost.system.shell import read_text

_WINDOW = 0.2
_FULL = 0.9


def received() -> int:
    """Bytes so far, on the busiest interface. 0 where the system does not tell."""
    counts = re.findall(r"(?m)^\s*(?!lo:)\S+: *(\d+)", read_text(Path("/proc/net/dev")))
    return max(map(int, counts), default=0)


class Share:
    """The fewest connections that keep the link full, since the other job may not fill it."""

    def __init__(
        self,
        is_wanted: Callable[[], bool],
        count: Callable[[], int] = received,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._is_wanted, self._count, self._clock = is_wanted, count, clock
        self._last = (clock(), count())
        self._best, self._width = 0.0, CONNECTIONS

    def width(self) -> int:
        (then, before), now = self._last, self._clock()
        if now - then >= _WINDOW:
            self._last = (now, self._count())
            rate = (self._last[1] - before) / (now - then)
            self._best = max(self._best, rate)
            if not self._is_wanted():
                self._width = CONNECTIONS
            elif rate < _FULL * self._best:
                self._width = min(CONNECTIONS, 2 * self._width + 1)
            else:
                self._width = max(1, self._width - 1)
        return self._width
