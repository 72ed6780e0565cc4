"""One run's clock, and its output with the seconds since its start on each line."""

import os
import signal
import subprocess
import threading
import time

_HUNG = 2 * 3600


class Failed(Exception):
    pass


class Log:
    def __init__(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path
        self.start()

    def start(self):
        """What earlier runs wrote is flushed first, so that this one does not pay for it."""
        os.sync()
        self._started = time.monotonic()

    @property
    def seconds(self):
        return time.monotonic() - self._started

    def say(self, text):
        with self.path.open("a") as file:
            file.write(f"{self.seconds:8.2f}  {text.rstrip()}\n")

    def run(self, argv, **options):
        """A command that has to succeed. Returns the time at which it ended."""
        with subprocess.Popen(
            [str(word) for word in argv],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
            **options,
        ) as process:
            watchdog = threading.Timer(_HUNG, os.killpg, [process.pid, signal.SIGKILL])
            watchdog.start()
            try:
                for line in process.stdout:
                    self.say(line)
                process.wait()
            finally:
                watchdog.cancel()
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGINT)
        ended = self.seconds
        self.say(f"exit code {process.returncode}")
        if process.returncode:
            raise Failed(f"exit code {process.returncode}")
        return ended
