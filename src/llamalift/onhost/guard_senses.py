"""When the machine was last in use. An open tunnel or a health check is no use."""

import re
import time
from contextlib import suppress
from pathlib import Path

from llamalift.files import is_locked
from llamalift.onhost import activity
from llamalift.onhost.shell import capture, exists

# An idle card may show a percent or two.
_BUSY_PERCENT = 5


class Senses:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._tokens: str | None = None

    def last_use(self) -> float:
        latest = 0.0
        for sense in (self._work, self._typing, self._serving, self._gpu):
            # One broken sense must not end the guard, nor keep the machine for ever.
            with suppress(Exception):
                latest = max(latest, sense())
        return min(latest, time.time())

    def _work(self) -> float:
        """Set-up, and jobs."""
        marks = [*self.root.glob("jobs/*.lock"), *self.root.glob("setting-up")]
        if any(is_locked(mark) for mark in marks):
            return time.time()
        ended = [*self.root.glob("jobs/*.json"), *self.root.glob("setting-up")]
        return max((path.stat().st_mtime for path in ended), default=0)

    def _typing(self) -> float:
        """A terminal's access time moves with its input, and not with its output."""
        return max((path.stat().st_atime for path in terminals()), default=0)

    def _serving(self) -> float:
        before, self._tokens = self._tokens, activity.tokens(self.root)
        return time.time() if self._tokens not in (None, before) else 0

    def _gpu(self) -> float:
        if not exists("nvidia-smi"):
            return 0
        query = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv"]
        loads = re.findall(r"(?m)^(\d+) %", capture(query, timeout=20)[1])
        return time.time() if any(int(load) >= _BUSY_PERCENT for load in loads) else 0


def terminals() -> list[Path]:
    return list(Path("/dev/pts").glob("[0-9]*"))
