"""How an error ends the program when no command has handled it.

The error may be a library that does not load, so this needs only the standard library.
"""

import json
import logging
import re
import shlex
import sys
import sysconfig
import threading
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from llamalift import debug
from llamalift.debug import log_swallowed, suppress
from llamalift.errors import Unexpected, as_llamalift_error

thread_errors: list[str] = []
"""The message of each error that has ended a thread. The command goes on, and fails at its end."""

_TRACEBACK = re.compile(
    r"^Traceback \(most recent call last\):\n(?P<calls>(?:(?: .*)?\n)+)(?P<error>.+)", re.MULTILINE
)
_OWN_FOLDER = str(Path(debug.__file__).parent)
_BILLS_UNKNOWN = "If llamalift has rented a machine, it may be billing. Check the cloud's console."


def report(cause: BaseException, words: Sequence[str]) -> int:
    """Print the error, also as JSON if the command line asks for that, and return the exit code."""
    if isinstance(cause, BrokenPipeError):
        return 0  # the reader, such as `head`, has all that it wants
    error = as_llamalift_error(cause)
    message = _with_bills(error) if isinstance(error, Unexpected) else str(error)
    _print_error(message)
    if "--json" in takewhile(lambda word: word != "--", words):
        with suppress(OSError):
            print(json.dumps({"error": message}), flush=True)
    return error.exit_code


def shorten_tracebacks(message: str) -> str:
    """Return a message with each traceback of another process cut to its error and its place.

    Pulumi passes on one when the project's program fails. LLAMALIFT_DEBUG keeps it whole.
    """
    if not _TRACEBACK.search(message):
        return message
    if not debug.is_on():
        message = f"{_TRACEBACK.sub(_summarise_traceback, message)}\n{debug.ASK_FOR_DETAILS}"
    return debug.redact(message)


def _summarise_traceback(match: re.Match[str]) -> str:
    """Return the error, after the last line that led to it in a file of the user's."""
    libraries = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), _OWN_FOLDER)
    calls = re.findall(r'File "(.+\.py)", line (\d+)', match["calls"])
    places = [f"{file}:{line}: " for file, line in calls if not file.startswith(libraries)]
    return "".join([*places[-1:], match["error"]])


def catch_background_errors() -> None:
    """Keep threads, finalizers and libraries' logs from printing a traceback."""
    threading.excepthook = _report_thread
    sys.unraisablehook = lambda failure: log_swallowed(failure.exc_value or failure.exc_type())
    if logging.lastResort:
        logging.lastResort.addFilter(_without_traceback)


def _report_thread(failure: threading.ExceptHookArgs) -> None:
    # To end the program here could cut short the very command that stops a machine.
    if isinstance(failure.exc_value, Exception):
        thread_errors.append(_with_bills(as_llamalift_error(failure.exc_value)))
        _print_error(thread_errors[-1])


def _without_traceback(record: logging.LogRecord) -> bool:
    record.exc_info = record.exc_text = None
    return True


def _print_error(message: str) -> None:
    with suppress(OSError):
        print(f"error: {message}", file=sys.stderr, flush=True)


def _with_bills(error: Exception) -> str:
    """Return the error's text, and a line for each rented machine that this computer knows of."""
    try:
        return "\n".join([str(error), *_describe_bills()])
    except (Exception, KeyboardInterrupt) as failure:  # the records may be what is broken
        log_swallowed(failure)
        return f"{error}\n{_BILLS_UNKNOWN}"


def _describe_bills() -> list[str]:
    from llamalift.cli.render.hints import adapt
    from llamalift.project import records
    from llamalift.project.project import all_project_states

    lines = []
    for project in all_project_states():
        for machine in records.orphans(project):
            if machine.offer:
                flags = ["-C", str(project.last_root), "-s", machine.stack]
                if machine.id and not project.last_root.is_dir():
                    flags = ["--machine", machine.id]
                down = shlex.join(["llamalift", "down", *flags])
                lines.append(adapt(f"{machine} may be billing. `{down}` stops it.", None))
    return lines
