"""When the machine was last in use. An open tunnel or a health check is no use."""

import re
import subprocess
import time
from pathlib import Path

from llamalift.debug import suppress
from llamalift.files import is_locked
from llamalift.onhost.server import metrics
from llamalift.onhost.system.shell import environment, exists

# An idle card may show a percent or two.
_BUSY_PERCENT = 5


class Senses:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._tokens: str | None = None
        self._asking: subprocess.Popen[bytes] | None = None

    def last_use(self) -> float:
        latest = 0.0
        for sense in (self._work, self._typing, self.serving, self.gpu):
            # One broken sense must not end the guard, nor keep the machine for ever.
            with suppress(Exception):
                latest = max(latest, sense())
        return min(latest, time.time())

    def _work(self) -> float:
        """Set-up, copies and jobs."""
        marks = [*self.root.glob("jobs/*.lock"), *self.root.glob("setting-up")]
        if any(is_locked(mark) for mark in marks):
            return time.time()
        ended = [*self.root.glob("jobs/*.json"), *self.root.glob("setting-up")]
        return max((path.stat().st_mtime for path in ended), default=0)

    def _typing(self) -> float:
        """A terminal's access time moves with its input, and not with its output."""
        return max((path.stat().st_atime for path in terminals()), default=0)

    def serving(self) -> float:
        """Return the time if tokens were processed since the last look, or else 0."""
        before, self._tokens = self._tokens, metrics.tokens(self.root)
        return time.time() if self._tokens not in (None, before) else 0

    def gpu(self) -> float:
        """Return the time if an NVIDIA GPU is busy, or else 0."""
        if not exists("nvidia-smi"):
            return 0
        # On a wedged GPU it cannot even be killed, so it is never waited for without a limit.
        if self._asking is None or self._asking.poll() is not None:
            query = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv"]
            self._asking = subprocess.Popen(query, stdout=subprocess.PIPE, env=environment())
        loads = re.findall(rb"(?m)^(\d+) %", self._asking.communicate(timeout=20)[0])
        return time.time() if any(int(load) >= _BUSY_PERCENT for load in loads) else 0


def terminals() -> list[Path]:
    return list(Path("/dev/pts").glob("[0-9]*"))
