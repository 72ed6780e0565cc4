"""Asking again until something has happened."""

import threading
import time
from collections.abc import Iterator

from llamalift.errors import Cancelled


def ticks(
    limit: float, longest: float = 10, cancel: threading.Event | None = None, first: float = 0.1
) -> Iterator[float]:
    """The seconds waited so far: none at first, then after growing pauses, up to `limit`."""
    cancel = cancel or threading.Event()
    started, pause = time.monotonic(), 0.0
    while True:
        if cancel.wait(pause):
            raise Cancelled
        # The caller's last look must not have begun before the limit.
        yield (waited := time.monotonic() - started)
        if waited >= limit:
            return
        pause = max(0, min(max(pause * 1.3, first), longest, started + limit - time.monotonic()))
