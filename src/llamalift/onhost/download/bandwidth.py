"""How much bandwidth a model may take while another operation waits for its own download."""

import re
import time
from collections.abc import Callable
from pathlib import Path

from llamalift.onhost.download.ranges import CONNECTIONS
from llamalift.onhost.system.shell import read_text

_WINDOW_SECONDS = 0.2
# Of the best rate so far.
_FULL = 0.9


def count_received() -> int:
    """Return the bytes so far on the busiest interface, or 0 where the system does not tell."""
    counts = re.findall(r"(?m)^\s*(?!lo:)\S+: *(\d+)", read_text(Path("/proc/net/dev")))
    return max(map(int, counts), default=0)


class BandwidthShare:
    """Finds the fewest connections that keep the network busy, as the other download may not."""

    def __init__(
        self,
        is_wanted: Callable[[], bool],
        count: Callable[[], int] = count_received,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._is_wanted = is_wanted
        self._count = count
        self._clock = clock
        self._measured_at = clock()
        self._received = count()
        self._last_rate = 0.0
        self._best_rate = 0.0
        self._connections = CONNECTIONS

    def allow_connections(self) -> int:
        """Return how many connections may be read from just now."""
        now = self._clock()
        if now - self._measured_at < _WINDOW_SECONDS:
            return self._connections
        received = self._count()
        rate = (received - self._received) / (now - self._measured_at)
        self._measured_at = now
        self._received = received
        # After one burst, the link would never seem full again. So a rate counts once it repeats.
        self._best_rate = max(self._best_rate, min(rate, self._last_rate))
        self._last_rate = rate
        if not self._is_wanted():
            self._connections = CONNECTIONS
        elif rate < _FULL * self._best_rate:
            self._connections = min(CONNECTIONS, 2 * self._connections + 1)
        else:
            self._connections = max(1, self._connections - 1)
        return self._connections
