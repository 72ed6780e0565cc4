"""A pod's logs. They come as server-sent events that never end, so a silence is their end."""

import json
import queue
import threading
import time
from datetime import datetime
from typing import NamedTuple

from llamalift.clouds import rest
from llamalift.clouds.runpod.api import RunPodApi
from llamalift.debug import suppress

_MOST_LINES = 5000
SILENCE_SECONDS = 0.3
# Seconds to wait for the first line, and for all of them.
_FIRST_WAIT, _LONGEST_READ = 5.0, 15.0
_RECENT_SECONDS = 300
_MOST_STARTS = 3
_ERRORS = ("error starting container", "error creating container", "unsatisfied condition")


class LogLine(NamedTuple):
    """One line, with the moment at which it was written."""

    text: str
    moment: float


def read_log(api: RunPodApi, path: str, source: str) -> list[LogLine]:
    """Return the end of a pod's `container` or `system` log, or as much of it as can be had."""
    url = f"{api.base}{path}/logs?source={source}&tail={_MOST_LINES}"
    arrived: queue.SimpleQueue[LogLine | None] = queue.SimpleQueue()
    enough = threading.Event()
    # A socket's time-out cannot be shortened once its answer has begun, but a queue's can.
    follow = (url, api.headers(), arrived, enough)
    threading.Thread(target=_follow, args=follow, daemon=True).start()
    lines: list[LogLine] = []
    deadline = time.monotonic() + _LONGEST_READ
    try:
        while time.monotonic() < deadline:
            line = arrived.get(timeout=SILENCE_SECONDS if lines else _FIRST_WAIT)
            if line is None:
                break
            lines.append(line)
    except queue.Empty:
        pass
    finally:
        enough.set()
    return lines


def find_fault(system_log: list[LogLine]) -> str | None:
    """Return why the container does not stay up, if the log's last minutes show that."""
    if not system_log:
        return None
    since = system_log[-1].moment - _RECENT_SECONDS
    starts = 0
    error = None
    for text in (line.text for line in system_log if line.moment >= since):
        if any(words in text for words in _ERRORS):
            error = " ".join(text.split())[-300:]
        elif "start container for" in text:
            starts += 1
            error = None
    if error:
        return f"its container does not start ({error})"
    if starts >= _MOST_STARTS:
        return f"its container keeps exiting, and has been started {starts} times"
    return None


def _follow(
    url: str,
    headers: dict[str, str],
    arrived: "queue.SimpleQueue[LogLine | None]",
    enough: threading.Event,
) -> None:
    from llamalift.http_client import FAILURES  # httpx is slow to import

    # A log only adds to what the pod's record says, so one that cannot be read is no error.
    with (
        suppress(*FAILURES),
        rest.shared_client().stream("GET", url, headers=headers, timeout=_FIRST_WAIT) as response,
    ):
        for text in response.iter_lines():
            if enough.is_set():
                break
            if text.startswith("data:") and (line := _read_event(text.removeprefix("data:"))):
                arrived.put(line)
    arrived.put(None)


def _read_event(data: str) -> LogLine | None:
    with suppress(KeyError, TypeError, ValueError):
        event = json.loads(data)
        # Only differences count, so the zone and the fraction of a second can go.
        moment = datetime.fromisoformat(event["ts"][:19] + "+00:00").timestamp()
        return LogLine(str(event["line"]), moment)
    return None
