"""Writing a server's log within a bound, and keeping the lines that the proof reads.

The writer may have only the open file, and no right to its folder. So the log is trimmed where it
lies: what stays is the start, each model's last load, and the latest lines.
"""

import os
import re
import stat
from collections import deque
from dataclasses import dataclass, field

from llamalift.debug import suppress

LIMIT = 16 << 20
"""The most bytes that a log holds."""
TRIMMED = "llamalift: the log was trimmed here, to each model's start and the latest lines\n"

_GAP = b"llamalift: older lines were removed here\n"
_RECENT_BYTES = 1 << 20
_LOAD_BYTES = 2 << 20
_ALL_LOADS_BYTES = 8 << 20
_READY = re.compile(rb"(?<!HTTP server) listening on|Uvicorn running")
# A router passes each model's lines on behind its port.
_SPAWNED = re.compile(rb"spawning server instance with name=(.*) on port (\d+)")
_CHILD = re.compile(rb"\[ *(\d+)\] ")
# The bindings load one model after another in the same process, and then go on to the request.
_OPENED = re.compile(rb"loaded meta data with .{0,60} from (.*) \(version")
_REQUEST = re.compile(rb'eval time =|HTTP/1\.[01]" \d{3}')

_Line = tuple[int, bytes]
"""Its number and its text."""


@dataclass
class _Load:
    lines: list[_Line] = field(default_factory=list)
    size: int = 0


class BoundedLog:
    """Takes the lines of a log, for a file that is open for writing at its end."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        status = os.fstat(descriptor)
        self._is_file = stat.S_ISREG(status.st_mode)
        self._size = status.st_size
        self._head: int | None = None
        """Where the start ends. It is never rewritten, so that a reader always finds it whole."""
        self._count = 0
        self._loads: dict[bytes, _Load] = {}
        """By model, the oldest first."""
        self._loading: dict[bytes, _Load] = {}
        """By the port of a router's child, or by no port."""
        self._recent: deque[_Line] = deque()
        self._recent_size = 0

    def write(self, line: bytes) -> None:
        """Append a line. A full disk is no error, since it must not stop the server."""
        if self._is_file and self._size + len(line) > LIMIT:
            self._trim()
        self._put(line)
        load = self._find_load(line)
        if self._head is None:
            if _READY.search(line) or self._size >= _LOAD_BYTES:
                self._end_head()
            return
        self._count += 1
        if load and load.size < _LOAD_BYTES:
            load.lines.append((self._count, line))
            load.size += len(line)
            return
        self._recent.append((self._count, line))
        self._recent_size += len(line)
        while self._recent_size > _RECENT_BYTES:
            self._recent_size -= len(self._recent.popleft()[1])

    def _end_head(self) -> None:
        # A Slurm job's output has other writers too.
        self._size = os.fstat(self._descriptor).st_size
        self._head = self._size if self._size < LIMIT // 4 else 0
        self._loading.pop(b"", None)

    def _find_load(self, line: bytes) -> _Load | None:
        """Return the load that a line tells of, if any."""
        if match := _SPAWNED.search(line):
            return self._begin_load(match[1], port=match[2])
        if match := _CHILD.search(line[:80]):
            port = match[1]
            ends = _READY.search(line)
        elif match := _OPENED.search(line):
            return self._begin_load(match[1], port=b"")
        else:
            port = b""
            ends = _REQUEST.search(line) if self._loading else None
        return self._loading.pop(port, None) if ends else self._loading.get(port)

    def _begin_load(self, model: bytes, port: bytes) -> _Load:
        earlier = self._loads.pop(model, None)
        self._loading = {key: load for key, load in self._loading.items() if load is not earlier}
        self._loads[model] = self._loading[port] = load = _Load()
        return load

    def _trim(self) -> None:
        while sum(load.size for load in self._loads.values()) > _ALL_LOADS_BYTES:
            del self._loads[next(iter(self._loads))]
        gap = [(self._recent[0][0], _GAP)] if self._recent else []
        loads = [line for load in self._loads.values() for line in load.lines]
        kept = sorted([*gap, *loads, *self._recent], key=lambda line: line[0])
        with suppress(OSError):
            os.ftruncate(self._descriptor, self._head or 0)
            self._size = os.lseek(self._descriptor, 0, os.SEEK_END)
            self._put(b"".join(text for _, text in kept) + TRIMMED.encode())

    def _put(self, data: bytes) -> None:
        with suppress(OSError):
            self._size += os.write(self._descriptor, data)
