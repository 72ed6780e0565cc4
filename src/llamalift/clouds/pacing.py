"""Keeping to a cloud's rate limit, which all of this computer's processes share."""

import time
from pathlib import Path

from llamalift.debug import log_swallowed
from llamalift.files import locked
from llamalift.folders import cache_folder


def keep_to_rate(name: str, interval: float) -> None:
    """Return no sooner than `interval` seconds after the last caller with this name did."""
    try:
        _wait_for_last_call(cache_folder() / "pace" / name, interval)
    except OSError as error:
        log_swallowed(error)
        # A machine must be stopped on a full disk too. The last call may have been just now.
        time.sleep(interval)


def _wait_for_last_call(path: Path, interval: float) -> None:
    with locked(path):
        try:
            last = float(path.read_text())
        except ValueError:  # it is empty before the first call
            last = 0
        # No longer than the interval, should the clock have been set back.
        time.sleep(min(max(0, last + interval - time.time()), interval))
        path.write_text(str(time.time()))
