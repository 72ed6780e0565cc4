"""Ending a Pulumi, and all that it started, when llamalift is killed while it runs.

Left alone, Pulumi dies at its next line of output, with its state unsaved and its language host
still running. So a watchdog waits beside it. This file is also that watchdog's program, and
imports only from the standard library.
"""

import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress  # noqa: TID251 (its program has no llamalift)

TIME_TO_END = 60
"""The seconds that an interrupted Pulumi gets to save its state."""


@contextmanager
def supervised(pulumi: "subprocess.Popen[str]") -> Iterator[None]:
    """Watch a Pulumi that leads a session of its own. The block waits for its end."""
    outputs = [stream.fileno() for stream in (pulumi.stdout, pulumi.stderr) if stream]
    with subprocess.Popen(
        [sys.executable, "-I", "-S", __file__, *map(str, [pulumi.pid, *outputs])],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        pass_fds=outputs,
        start_new_session=True,
    ) as watchdog:
        assert watchdog.stdin is not None
        watchdog.wait()  # only for its first fork
        # After an exception the pipe closes without a word, as it does after a kill.
        yield
        if pulumi.wait() < 0:
            _kill_session(pulumi.pid)
        with suppress(BrokenPipeError):
            watchdog.stdin.write(b"done")


def _kill_session(leader: int) -> None:
    """Kill what a Pulumi left. Each plugin has a process group of its own, but the same session."""
    for pid in _all_pids():
        with suppress(OSError):
            if os.getsid(pid) == leader:
                os.kill(pid, signal.SIGKILL)


def _all_pids() -> list[int]:
    if os.path.isdir("/proc/self"):
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]
    listed = subprocess.run(["ps", "-A", "-o", "pid="], capture_output=True, text=True).stdout
    return [int(word) for word in listed.split()]


def _watch(pulumi: int, outputs: list[int]) -> None:
    if os.read(0, 1):
        return
    with suppress(ProcessLookupError):
        os.kill(pulumi, signal.SIGINT)
    # Its output is read to the end, so that it lives to save its state.
    deadline = time.monotonic() + TIME_TO_END
    while outputs and (left := deadline - time.monotonic()) > 0:
        for output in select.select(outputs, [], [], left)[0]:
            if not os.read(output, 1 << 16):
                outputs.remove(output)
    _kill_session(pulumi)


if __name__ == "__main__" and os.fork() == 0:
    _watch(int(sys.argv[1]), [int(word) for word in sys.argv[2:]])
