import secrets
import socket
import time
from contextlib import suppress


def until(condition, what, limit=120):
    """The condition's first true value. The limit only keeps a failing test from hanging."""
    deadline = time.monotonic() + limit
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)
    return value


def free_port():
    """Below the range that the kernel hands out, so that no outgoing connection takes it."""
    while True:
        port = 10000 + secrets.randbelow(20000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def read_until(process, words):
    """All that it printed up to the line that holds the words."""
    said = ""
    while words not in said:
        said += (line := process.stdout.readline())
        assert line, said
    return said
