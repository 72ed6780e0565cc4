"""An agent that stays for request after request, and answers each in a fork of its own."""

import io
import os
import select
import sys
from collections.abc import Callable

from llamalift.onhost.runtime.wire import send

ARGUMENT = "standby"
ANSWERED = "llamalift: answered"
"""The line that follows each answer. A fork that fails ends us too, with its exit code."""


def start(answer: Callable[[], None]) -> None:
    """`answer` reads one request from standard input, and ends its process."""
    if sys.argv[1:] != [ARGUMENT]:
        answer()
    while request := _next_request():
        if not (child := os.fork()):
            # Nothing that it runs may read the next request.
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            sys.stdin = io.TextIOWrapper(io.BytesIO(request))
            answer()
        if code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            sys.exit(code if code > 0 else 128 - code)
        print(f"\n{ANSWERED}", flush=True)


def _next_request() -> bytes:
    # The caller takes silence for a dead link. A thread could not beat, since we fork.
    while not select.select([sys.stdin], [], [], 1)[0]:
        send(progress=None)
    return sys.stdin.buffer.readline()
