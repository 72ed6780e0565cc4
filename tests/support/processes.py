"""What `ps` would show."""

import os
import signal
import threading
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def command_lines():
    """Every command line seen on this computer meanwhile, those on the hosts included."""
    seen, done = set(), threading.Event()

    def watch():
        while not done.wait(0.05):
            for path in Path("/proc").glob("[0-9]*/cmdline"):
                with suppress(OSError):
                    seen.add(path.read_bytes().decode(errors="replace"))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield seen
    finally:
        done.set()
        watcher.join()


def family(pid):
    children = []
    # A thread or a child may end meanwhile.
    with suppress(OSError):
        for task in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError):
                children += map(int, Path(f"/proc/{pid}/task/{task}/children").read_text().split())
    return [pid, *(each for child in children for each in family(child))]


def kill_family(pid):
    """As a power cut would."""
    for each in family(pid):
        with suppress(ProcessLookupError):
            os.kill(each, signal.SIGKILL)
