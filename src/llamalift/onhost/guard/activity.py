"""When the machine was last in use. An open tunnel or a health check is no use."""

import re
import subprocess
import time
from pathlib import Path

from llamalift.debug import suppress
from llamalift.files import is_locked
from llamalift.onhost.server.checks import metrics
from llamalift.onhost.system.paths import Paths
from llamalift.onhost.system.shell import environment, exists

# An idle card may show a percent or two.
_BUSY_PERCENT = 5


class Activity:
    """Senses use of the machine: set-up, jobs, typing, tokens and the GPU's load."""

    def __init__(self, root: Path) -> None:
        self._paths = Paths(root)
        self._tokens: str | None = None
        self._asking: subprocess.Popen[bytes] | None = None

    def find_last_use(self) -> float:
        """Return the latest time at which any sense shows use, or 0."""
        latest = 0.0
        for sense in (self._sense_work, self._sense_typing, self.sense_tokens, self.sense_gpu):
            # One broken sense must not end the guard, nor keep the machine for ever.
            with suppress(Exception):
                latest = max(latest, sense())
        return min(latest, time.time())

    def _sense_work(self) -> float:
        """Return when a set-up, a copy or a job last ran."""
        set_up = [self._paths.setting_up] if self._paths.setting_up.exists() else []
        marks = [*self._paths.jobs.glob("*.lock"), *set_up]
        if any(is_locked(mark) for mark in marks):
            return time.time()
        ended = [*self._paths.jobs.glob("*.json"), *set_up]
        return max((path.stat().st_mtime for path in ended), default=0)

    def _sense_typing(self) -> float:
        """Return the terminals' last access time, which moves with input and not with output."""
        return max((path.stat().st_atime for path in list_terminals()), default=0)

    def sense_tokens(self) -> float:
        """Return the time if tokens were processed since the last look, or else 0."""
        before = self._tokens
        self._tokens = metrics.read_token_mark(self._paths.root)
        return time.time() if self._tokens not in (None, before) else 0

    def sense_gpu(self) -> float:
        """Return the time if an NVIDIA GPU is busy, or else 0."""
        if not exists("nvidia-smi"):
            return 0
        # On a wedged GPU it cannot even be killed, so it is never waited for without a limit.
        if self._asking is None or self._asking.poll() is not None:
            query = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv"]
            self._asking = subprocess.Popen(query, stdout=subprocess.PIPE, env=environment())
        loads = re.findall(rb"(?m)^(\d+) %", self._asking.communicate(timeout=20)[0])
        return time.time() if any(int(load) >= _BUSY_PERCENT for load in loads) else 0


def list_terminals() -> list[Path]:
    """Return the device files of the open terminals."""
    return list(Path("/dev/pts").glob("[0-9]*"))
