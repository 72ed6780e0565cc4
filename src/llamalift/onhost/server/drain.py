"""Letting a server's requests finish before it is stopped, since SIGTERM freezes their streams.

llama-server cannot be told to refuse new requests. So it goes on serving, and is stopped at the
first moment at which it has none.
"""

import math
import time
from dataclasses import replace
from pathlib import Path

from llamalift.onhost.runtime.wire import send
from llamalift.onhost.server import hangs
from llamalift.onhost.system.shell import read_text

_ESTABLISHED = "01"
# Without a terminal, each change of the words is a line.
_STEP_SECONDS = 5


def drain(monitor: hangs.Monitor, port: int, limit: float) -> str:
    """Wait until the server has no request, hangs, or has had `limit` seconds.

    Returns what to tell the user, which is nothing if it had no request.
    """
    started, most = time.monotonic(), 0
    while True:
        requests = _count(monitor, port)
        stalled, spent = monitor.is_stalled(requests), time.monotonic() - started
        if not requests.running:
            return f"waited for {_words(most)} to finish" if most else ""
        most, which = max(most, requests.running), _words(requests.running)
        if stalled or (requests.uncounted and monitor.is_unresponsive()):
            return f"warning: cut {which} that had stopped making progress"
        if spent >= limit:
            return (
                f"warning: cut {which} that had not finished after {limit:g} s. To wait longer, "
                "raise timeouts.drain"
            )
        left = min(limit, _STEP_SECONDS * math.ceil((limit - spent) / _STEP_SECONDS))
        waiting = f"waiting for {which} to finish, for at most {left:g} s (timeouts.drain)"
        send(progress={"text": waiting})
        time.sleep(hangs.POLL_SECONDS)


def _count(monitor: hangs.Monitor, port: int) -> hangs.Requests:
    """Return the server's own count, or where that falls short, one of its connections."""
    requests = monitor.count_requests()
    if requests.running:
        return requests
    connections = _list_connections(port)
    if requests.uncounted:
        return replace(requests, running=1 if connections is None else len(connections))
    # An answer that has been generated may still be on its way to a slow client.
    unsent = [size for size in connections or () if size]
    return hangs.Requests(len(unsent), counters=[*unsent])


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
