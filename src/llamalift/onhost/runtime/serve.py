"""An agent that stays for request after request, and answers each in a fork of its own."""

import io
import json
import os
import select
import sys
from collections.abc import Callable

from llamalift.onhost.runtime.calls import AgentRequest, find_function
from llamalift.onhost.runtime.wire import send

ARGUMENT = "serve"
ANSWERED = "llamalift: answered"
"""The line that follows each answer. A fork that fails ends its parent too, with its exit code."""


def start(answer: Callable[[], None]) -> None:
    """Answer one request or, when started with `ARGUMENT`, each request until the input ends.

    `answer` reads one request from standard input, and ends its process.
    """
    if sys.argv[1:] != [ARGUMENT]:
        answer()
    while line := _read_request():
        request: AgentRequest = json.loads(line)
        # What is imported here, no later fork has to import again.
        find_function(request["function"])
        child = os.fork()
        if not child:
            # Nothing that it runs may read the next request.
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            sys.stdin = io.TextIOWrapper(io.BytesIO(line))
            answer()
        if code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            sys.exit(code if code > 0 else 128 - code)
        print(f"\n{ANSWERED}", flush=True)


def _read_request() -> bytes:
    # The caller takes silence for a dead link. A thread could not beat, since this process forks.
    while not select.select([sys.stdin], [], [], 1)[0]:
        send(progress=None)
    return sys.stdin.buffer.readline()
