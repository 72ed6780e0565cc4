"""Letting a server's requests finish before it is stopped, since SIGTERM freezes their streams.

llama-server cannot be told to refuse new requests. So it goes on serving, and is stopped at the
first moment at which it has none.
"""

import math
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from llamalift.onhost.runtime.wire import send
from llamalift.onhost.server import hangs
from llamalift.onhost.system.shell import read_text

_ESTABLISHED = "01"
# Without a terminal, each change of the words is a line.
_STEP_SECONDS = 5


class Drained(NamedTuple):
    """What became of a server's requests."""

    text: str
    """What to tell the user, which is nothing if it had no request."""
    has_cut: bool = False


NO_REQUESTS = Drained("")


def drain_requests(detector: hangs.HangDetector, limit: float) -> Drained:
    """Wait until the server has no request, hangs, or has had `limit` seconds."""
    started = time.monotonic()
    most = 0
    while True:
        requests = _count(detector)
        stalled = detector.is_stalled(requests)
        spent = time.monotonic() - started
        if not requests.running:
            return Drained(f"waited for {_words(most)} to finish") if most else NO_REQUESTS
        most = max(most, requests.running)
        which = _words(requests.running)
        if stalled or (requests.uncounted and detector.is_unresponsive()):
            return Drained(f"warning: cut {which} that had stopped making progress", has_cut=True)
        if spent >= limit:
            return Drained(
                f"warning: cut {which} that had not finished after {limit:g} s. To wait longer, "
                "raise timeouts.drain",
                has_cut=True,
            )
        left = min(limit, _STEP_SECONDS * math.ceil((limit - spent) / _STEP_SECONDS))
        waiting = f"waiting for {which} to finish, for at most {left:g} s (timeouts.drain)"
        send(progress={"text": waiting})
        time.sleep(hangs.POLL_SECONDS)


def _count(detector: hangs.HangDetector) -> hangs.RequestCount:
    """Return the server's own count, or where that falls short, one of its connections."""
    requests = detector.count_requests()
    if requests.running:
        return requests
    connections = _list_connections(detector.port)
    if requests.uncounted:
        return replace(requests, running=1 if connections is None else len(connections))
    # An answer that has been generated may still be on its way to a slow client.
    unsent = [size for size in connections or () if size]
    return hangs.RequestCount(len(unsent), counters=[*unsent])


def _list_connections(port: int) -> list[int] | None:
    """Return for each open connection the bytes that its client has yet to take. Linux only."""
    if not (table := read_text(Path("/proc/net/tcp"))):
        return None
    rows = [row for row in map(str.split, table.splitlines()[1:]) if row[3] == _ESTABLISHED]
    ending = f":{port:04X}"
    served = [int(row[4].partition(":")[0], 16) for row in rows if row[1].endswith(ending)]
    # Of a connection that the kernel forwards to a container, only the client's end is listed.
    return served or [0 for row in rows if row[2].endswith(ending)]


def _words(count: int) -> str:
    return "1 request" if count == 1 else f"{count:,} requests"
