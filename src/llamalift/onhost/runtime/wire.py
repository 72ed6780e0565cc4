"""How the agent answers: one marked JSON object a line, so a chatty login shell does no harm."""

import json
import os
import sys
import threading
import time
from typing import Any

from llamalift.errors import LlamaliftError

MARK = "llamalift> "
_sending = threading.Lock()


class HostError(LlamaliftError):
    """A failure on the host, with the end of the log that shows it."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


def send(**message: Any) -> None:
    with _sending:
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
