"""How the agent answers: one marked JSON object a line, so a chatty login shell does no harm.

A message may hold `progress`, `data` and `debug`. The last one holds `result`, or a `Failure`.
"""

import json
import logging
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import TypedDict

from llamalift import debug
from llamalift.errors import LlamaliftError

MARK = "llamalift> "
_LONGEST_DEBUG_LINE = 2000
_PIPE_BYTES = 1 << 16
_sending = threading.Lock()


class HostError(LlamaliftError):
    """A failure on the host, with the end of the log that shows it.

    A subclass that is defined in this package reaches the caller as itself.
    """

    def __init__(self, message: str, log: str = "", *, remedy: str = "") -> None:
        super().__init__(message, remedy=remedy)
        self.log = log


class Failure(TypedDict, total=False):
    """An error as it crosses the wire."""

    error: str
    log: str
    error_class: str
    attributes: dict[str, str | float | None]


def encode_error(error: Exception) -> Failure:
    """Return what `decode_error` needs to make the error anew."""
    failure: Failure = {"error": str(error)}
    if isinstance(error, HostError):
        failure["log"] = error.log
        failure["error_class"] = type(error).__name__
        failure["attributes"] = {
            name: value
            for name, value in vars(error).items()
            if name not in ("message", "remedy", "log")
            and isinstance(value, (str, int, float, type(None)))
        }
    return failure


def decode_error(failure: Failure) -> HostError:
    """Return the error in its own class, or as a plain `HostError` if that is not the agent's.

    A host is not trusted to name any other class, nor to replace an attribute that all errors have.
    """
    known = {
        kind.__name__: kind
        for kind in _subclasses(HostError)
        if kind.__module__.startswith("llamalift.onhost.")
    }
    kind = known.get(failure.get("error_class", ""), HostError)
    # A subclass may word its message from arguments that are gone by now.
    error = kind.__new__(kind)
    HostError.__init__(error, failure["error"], failure.get("log", ""))
    for name, value in failure.get("attributes", {}).items():
        if not hasattr(error, name):
            setattr(error, name, value)
    return error


def _subclasses(kind: type[HostError]) -> Iterator[type[HostError]]:
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def send(**message: object) -> None:
    """Write one message to the caller, with the debug lines that have gathered since the last."""
    with _sending:
        for handler in logging.getLogger("llamalift").handlers:
            if isinstance(handler, _DebugPipe) and (lines := handler.take_lines()):
                message["debug"] = lines
        sys.stdout.write(f"\n{MARK}{json.dumps(message)}\n")
        sys.stdout.flush()


def keep_beating() -> None:
    """Send a sign of life every second, so that the caller can tell slow work from a dead link."""

    def beat() -> None:
        while True:
            time.sleep(1)
            try:
                send(progress=None)
            except OSError:
                os._exit(1)

    threading.Thread(target=beat, daemon=True).start()


def send_debug_lines() -> None:
    """Pass the debug log of this process and of its forks to the caller from now on."""
    debug.log_to(_DebugPipe())


class _DebugPipe(logging.Handler):
    """Holds debug lines until the next message, since standard output may be carrying a file.

    Through a pipe, the lines of a detached fork arrive too, and none is written to the host's disk.
    """

    def __init__(self) -> None:
        super().__init__()
        self._owner = os.getpid()
        self._last = ""
        self._reader, self._writer = os.pipe()
        os.set_blocking(self._reader, False)
        os.set_blocking(self._writer, False)

    def emit(self, record: logging.LogRecord) -> None:
        text = debug.redact(f"{record.name}: {record.getMessage()}")
        line = " ".join(text.split())[:_LONGEST_DEBUG_LINE]
        if line == self._last:  # a loop that polls
            return
        self._last = line
        try:
            os.write(self._writer, f"{line}\n".encode(errors="replace"))
        except OSError:
            # The pipe fills up once the caller has gone. To log that would come back here.
            return

    def take_lines(self) -> list[str]:
        if os.getpid() != self._owner:
            return []
        try:
            return os.read(self._reader, _PIPE_BYTES).decode(errors="replace").splitlines()
        except BlockingIOError:
            return []
