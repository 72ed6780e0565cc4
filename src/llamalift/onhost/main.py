"""The agent's entry point. A request is one JSON line on standard input, secrets included."""

import fcntl
import json
import os
import sys
from pathlib import Path

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError, Unexpected
from llamalift.onhost.runtime.calls import AgentRequest, Marks, find_function
from llamalift.onhost.runtime.wire import encode_error, keep_beating, send, send_debug_lines
from llamalift.onhost.system import operations
from llamalift.onhost.system.paths import GUARD, Paths


def main() -> None:
    """Read one request, run its function, send the answer and end the process."""
    os.umask(0o022)
    request: AgentRequest = json.loads(sys.stdin.buffer.readline())
    root = Path(request["root"])
    function = find_function(request["function"])
    marks: Marks = function.marks
    if request["debug"]:
        send_debug_lines()
    try:
        if marks.detached:
            assert request["operation"]
            result = operations.run(root, request["operation"], function, request["arguments"])
        else:
            keep_beating()
            if marks.counts_as_use:
                _count_as_use(root)
            result = function(root, **request["arguments"])
        send(result=result)
    except BrokenPipeError:
        os._exit(1)
    except (LlamaliftError, OSError) as error:
        send(**encode_error(error))
    except Exception as error:
        send(**encode_error(Unexpected(error)))
    # A normal exit would race the beating thread for standard output.
    os._exit(0)


def _count_as_use(root: Path) -> None:
    """Have a guard, if the host has one, take the machine to be in use until this process ends."""
    if GUARD.home.exists():
        with suppress(OSError):
            mark = os.open(Paths(root).setting_up, os.O_CREAT | os.O_WRONLY, 0o644)
            os.utime(mark)
            fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
