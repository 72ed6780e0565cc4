"""Telling a server that is loading or busy from one that hangs, and counting its requests.

Silence alone proves nothing: a server with more clients than threads is silent too. So a server
hangs when it is silent, or holds requests, while its processes do no work.
"""

import math
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from llamalift.debug import suppress
from llamalift.onhost.install import docker
from llamalift.onhost.server.api import TOKEN_COUNTERS, Api
from llamalift.onhost.server.settings import ServerSettings
from llamalift.onhost.system import processes
from llamalift.onhost.system.paths import Paths
from llamalift.onhost.system.processes import Process
from llamalift.onhost.system.shell import tail
from llamalift.proof.log import read_log

SILENCE_SECONDS = 10.0
"""How long a server that does no work may take to answer a health check."""
STALL_SECONDS = 60.0
"""How long a server may hold requests and do no work. An RPC device can take long over a batch."""
POLL_SECONDS = 0.2
LOST_GPU = "the server has lost its GPU, and fails each request"

_ASK_SECONDS = 2
# An idle server wakes now and then, and answering these checks is work too.
_LEAST_CPU_SECONDS = 0.05
_LEAST_CPU_SHARE = 0.02
_LEAST_READ_BYTES = 4 << 20
_GAUGES = ("requests_processing", "requests_deferred")


@dataclass(frozen=True)
class Condition:
    """How a server is, and why if it is not up."""

    state: Literal["up", "loading", "busy", "hung"]
    reason: str = ""


@dataclass
class RequestCount:
    """What a server says of its work."""

    running: int = 0
    """Those that are being answered, and those that wait for a slot."""
    uncounted: bool = False
    """A model is loading or did not say, and so may have more."""
    counters: list[float] = field(default_factory=list)
    """These change with each token."""


class HangDetector:
    """Watches the server whose monitor has the process id `pid`."""

    def __init__(
        self,
        root: Path,
        settings: ServerSettings,
        pid: int,
        key: str | None,
        drain_timeout: float = 0,
    ) -> None:
        self.port = settings["port"]
        self._paths = Paths(root)
        self._settings = settings
        self._monitor_pid = pid
        self._load_timeout = float(settings.get("load_timeout", 900))
        # Over one batch, a slow GPU or RPC device shows no work. Before a cut, it gets more time.
        self._stall_seconds = max(STALL_SECONDS, min(drain_timeout, self._load_timeout))
        self._api = Api(settings, key, _ASK_SECONDS)
        self._leaders: list[int | None] = [pid]
        if settings["engine"]["kind"] == "image":
            self._leaders.append(docker.find_server_pid(root, settings["engine"]))
        self._processes = processes.list_with_descendants(self._leaders)
        self._worked_at = time.monotonic()
        self._seen_working = False
        self._requests: RequestCount | None = None

    def examine(self, *, patient: bool = True) -> Condition:
        """Return how the server is. That takes long only if it seems to hang.

        Unless `patient`, one that holds requests and shows no work at once counts as busy.
        """
        if any(process.is_suspended for process in self._processes):
            return Condition("hung", "one of the server's processes is suspended")
        keyless = Api(self._settings, None, SILENCE_SECONDS)
        if keyless.answers():
            if self._has_lost_gpu():
                return Condition("hung", LOST_GPU)
            return self._examine_requests(patient=patient)
        return self._examine_silence() if keyless.timed_out else self._examine_load()

    def is_unresponsive(self) -> bool:
        """Return whether the server is suspended, or has long been both idle and silent."""
        # It can serve while its monitor is suspended.
        now = processes.list_with_descendants(self._leaders)
        if any(each.is_suspended and each.pid != self._monitor_pid for each in now):
            return True
        quiet = min(self._idle_seconds(), self._log_age())
        return quiet >= SILENCE_SECONDS and not self._api.answers()

    def count_requests(self) -> RequestCount:
        """Ask each model that is loaded what it has to do."""
        found = RequestCount()
        api = self._api
        aliases = [model["alias"] for model in self._settings["models"]]
        if self._settings["router"]:
            entries = api.list_entries()
            states = {name: entry["status"]["value"] for name, entry in entries.items()}
            # A router in service holds a request back while it loads the model for it.
            holding = "loading" in states.values() and self._paths.proven.exists()
            found.uncounted = api.timed_out or holding
            aliases = [alias for alias in aliases if states.get(alias) == "loaded"]
        # The bindings have one count for all of their models.
        for alias in aliases[:1] if self._settings["bindings"] else aliases:
            metrics = api.read_metrics(alias)
            found.running += int(sum(metrics.get(name, 0) for name in _GAUGES))
            found.counters += [metrics.get(name, 0) for name in TOKEN_COUNTERS]
            if self._settings["bindings"] and not (metrics or api.timed_out):
                # Those that an earlier release started have no count, and answer this only
                # between requests.
                api.text("/v1/models")
            found.uncounted = found.uncounted or api.timed_out
        return found

    def is_stalled(self, requests: RequestCount) -> bool:
        """Take the latest count. Return whether the server has long done nothing about it."""
        before = self._requests
        self._requests = requests
        if self._has_worked() or (before and before.counters != requests.counters):
            self._worked_at = time.monotonic()
            self._seen_working = True
        return self._idle_seconds() >= self._stall_seconds

    def _has_lost_gpu(self) -> bool:
        """Read the log: Vulkan's and Metal's errors neither end the server nor fail its check."""
        runs = read_log(tail(self._paths.log))
        return any(run.ending.has_lost_gpu for run in runs)

    def _idle_seconds(self) -> float:
        """Return the time since the server was last seen to work, or since watching began."""
        return time.monotonic() - self._worked_at

    def _has_worked(self) -> bool:
        now = processes.list_with_descendants(self._leaders)
        spent = _cpu_seconds(now) - _cpu_seconds(self._processes)
        least = max(_LEAST_CPU_SECONDS, _LEAST_CPU_SHARE * self._idle_seconds())
        if abs(spent) < least and not _has_read(self._processes, now):
            return False
        self._processes = now
        self._worked_at = time.monotonic()
        return True

    def _examine_requests(self, *, patient: bool) -> Condition:
        while (requests := self.count_requests()).running or requests.uncounted:
            if self.is_stalled(requests):
                span = f"{self._stall_seconds:g} s"
                return Condition("hung", f"the server has done no work on its requests for {span}")
            if self._seen_working:
                break
            if not patient and self._idle_seconds() >= _ASK_SECONDS:
                return Condition("busy", "the server holds requests, and shows no work on them")
            time.sleep(POLL_SECONDS)
        return Condition("up")

    def _examine_silence(self) -> Condition:
        # A server that waits for its GPU may use hardly any CPU time.
        if not self._has_worked() and self._log_age() >= SILENCE_SECONDS:
            silent = f"the server accepts connections and has not answered in {SILENCE_SECONDS:g} s"
            return Condition("hung", silent)
        if self._is_overdue():
            return Condition("hung", f"the server does not answer, {self._overdue_words()}")
        return Condition("busy", "the server is at work, and too busy to answer")

    def _examine_load(self) -> Condition:
        if self._is_overdue():
            time.sleep(_ASK_SECONDS)
            if not _has_read(self._processes, processes.list_with_descendants(self._leaders)):
                return Condition("hung", f"the server has not loaded, {self._overdue_words()}")
        return Condition("loading", "the server does not answer yet")

    def _is_overdue(self) -> bool:
        return self._log_age() > self._load_timeout

    def _log_age(self) -> float:
        with suppress(OSError):
            return time.time() - self._paths.log.stat().st_mtime
        return math.inf

    def _overdue_words(self) -> str:
        return f"and has logged nothing for {self._load_timeout:g} s (timeouts.load)"


def _cpu_seconds(listed: list[Process]) -> float:
    return sum(process.cpu_seconds for process in listed)


def _has_read(before: list[Process], now: list[Process]) -> bool:
    read = sum(each.paged_in for each in now) - sum(each.paged_in for each in before)
    return read >= _LEAST_READ_BYTES
