"""Asking again until something has happened."""

import threading
import time
from collections.abc import Iterator

from llamalift.errors import Cancelled

_GROWTH = 1.3


def poll(
    limit: float, longest: float = 10, cancel: threading.Event | None = None, first: float = 0.1
) -> Iterator[float]:
    """Yield the seconds waited so far: at once, then after each pause, until `limit` has passed.

    The pauses grow from `first` to `longest`. Setting `cancel` raises `Cancelled`.
    """
    cancel = cancel or threading.Event()
    started = time.monotonic()
    pause = 0.0
    while True:
        if cancel.wait(pause):
            raise Cancelled
        # The caller's last look must not have begun before the limit.
        waited = time.monotonic() - started
        yield waited
        if waited >= limit:
            return
        left = max(0, started + limit - time.monotonic())
        pause = min(max(pause * _GROWTH, first), longest, left)
