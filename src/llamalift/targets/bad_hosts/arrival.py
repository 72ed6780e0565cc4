"""Looking at a new machine before it is set up. Meanwhile its models start to download."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

from llamalift.debug import log_swallowed, suppress
from llamalift.errors import Cancelled
from llamalift.onhost.system.facts import await_cloud_init
from llamalift.onhost.system.gpu_trial import GpuTrial, try_gpus
from llamalift.plan.backend import needs_gpu
from llamalift.plan.plan import Plan
from llamalift.project import records
from llamalift.provision.deploy import fetch_models, reconnect_seconds
from llamalift.remote.agent import Agent
from llamalift.targets.bad_hosts import memory
from llamalift.targets.bad_hosts.verdicts import (
    BadHost,
    GpuFault,
    find_gpu_fault,
    find_link_fault,
    link_floor,
)
from llamalift.targets.polling import poll
from llamalift.targets.protocol import Target
from llamalift.targets.values import AcquireRequest
from llamalift.values.clouds import CLOUDS
from llamalift.values.machine import Machine, Offer
from llamalift.values.progress import Progress, duration

HANG_SECONDS = 120
# How long a fault must last. The last tenant's processes may still be ending.
LASTING_SECONDS = 10
LATE_DRIVER_SECONDS = 180
LINK_SECONDS = 30
# On a cloud's link, less would be there before the set-up could show any progress.
EARLY_BYTES = 3 * 10**8
# Less arrives in seconds, and says little of a link.
LARGE_BYTES = 10**9


@contextmanager
def checking_arrival(target: Target, request: AcquireRequest, machine: Machine) -> Iterator[None]:
    """Start a new machine's download, run the block, and then look at the machine.

    Raise `BadHost` if it is to be given back. If that cannot be told, it passes.
    """
    plan = request.plan
    arrival = None
    with ExitStack() as held:
        if machine.offer and (needs_gpu(plan) or _can_download_early(plan, machine)):
            with _raising_only_verdicts(request, machine):
                agent = held.enter_context(target.open(machine, reconnect_seconds(plan)))
                agent.install()
                agent.cancel = request.cancel
                # One that was adopted with no record seems new, and may be serving.
                if "server" not in agent.holds:
                    arrival = _Arrival(request, machine, machine.offer, agent)
                    download = held.enter_context(arrival.downloading())
        yield
        if arrival:
            with _raising_only_verdicts(request, machine):
                arrival.check(download)


@contextmanager
def _raising_only_verdicts(request: AcquireRequest, machine: Machine) -> Iterator[None]:
    """Swallow the block's errors, unless they end the use of this machine."""
    try:
        yield
    except BadHost as verdict:
        if not machine.protect:
            raise
        request.warn(f"warning: {machine.id} is kept for machine.protect, although {verdict}.")
    except Cancelled:
        raise
    except Exception as error:
        # A `down` has cut the connection.
        if records.history_of(request.project, machine).stopping:
            raise
        log_swallowed(error)  # if it matters, the set-up meets it too, and has words for it


def _can_download_early(plan: Plan, machine: Machine) -> bool:
    """Return whether the models are worth a head start, and need no step of the set-up first."""
    if machine.volume or plan.made_parts or plan.parts[0].size < EARLY_BYTES:
        return False
    return all(part.origin != "file" for part in plan.parts)


@dataclass
class _Download:
    """How the models' download has begun."""

    floor_mbit: float
    started: float = field(default_factory=time.monotonic)
    received: int | None = None
    """Unset until the host has reported."""
    has_begun: threading.Event = field(default_factory=threading.Event)
    """The host has reported, or the download is over."""
    is_settled: threading.Event = field(default_factory=threading.Event)
    """It has been fast enough, or has ended, or has failed in a way that the set-up will name."""

    def note(self, progress: Progress) -> None:
        self.received = max(self.received or 0, progress.done or 0)
        self.has_begun.set()
        if self.received * 8 / 1e6 > self.floor_mbit * (time.monotonic() - self.started):
            self.is_settled.set()


@dataclass
class _Arrival:
    request: AcquireRequest
    machine: Machine
    offer: Offer
    agent: Agent
    gpus: tuple[str, ...] = ()
    """The UUIDs that it has shown."""

    def check(self, download: _Download | None) -> None:
        plan = self.request.plan
        if needs_gpu(plan):
            self._check_gpus()
        if not download:
            return
        # Of any other source, nothing says how fast it should be.
        is_from_hub = all(part.origin == "hub" for part in plan.parts) and not plan.cache.models
        if is_from_hub and plan.parts[0].size >= LARGE_BYTES:
            self._check_link(download)
        else:
            # Until then, it would not go on without its follower.
            download.has_begun.wait(self.machine.connect_timeout)

    @contextmanager
    def downloading(self) -> Iterator[_Download | None]:
        """Follow the download during the block. It goes on afterwards, and the set-up joins it."""
        if not _can_download_early(self.request.plan, self.machine):
            yield None
            return
        download = _Download(link_floor(self.offer))
        early = replace(self.request.for_models(), report=download.note, cancel=threading.Event())

        def follow() -> None:
            agent = self.agent.through(self.agent.host)
            with suppress(Exception), agent.reusing_processes():
                fetch_models(agent, early)
            download.has_begun.set()
            download.is_settled.set()

        follower = threading.Thread(target=follow, daemon=True)
        follower.start()
        try:
            yield download
        finally:
            early.cancel.set()
            follower.join(self.machine.connect_timeout)

    def _check_gpus(self) -> None:
        """Return at once if they are well. A fault counts only once the first boot has ended."""
        request = self.request
        is_container = CLOUDS[self.machine.cloud].rents_containers
        request.report(Progress("trying the GPU"))
        trial, fault = self._try_gpus()
        if trial["gpus"] and not fault:
            return
        waiting = self.agent.call_with_progress(await_cloud_init, request.report)
        if waiting(timeout=request.plan.timeouts.cloud_init) is not None:
            trial, fault = self._try_gpus()
        known = {uuid for each in memory.recall() for uuid in each.gpus}
        for look, waited in enumerate(poll(math.inf, 5, request.cancel, first=0.5)):
            if look:
                trial, fault = self._try_gpus()
            if not fault:
                return
            patience = 0 if trial["has_hung"] or known & set(self.gpus) else LASTING_SECONDS
            # A container's driver is its host's, which has long been up.
            if fault.may_be_late and not is_container:
                patience = LATE_DRIVER_SECONDS
            if waited >= patience:
                raise BadHost(fault.reason, gpus=self.gpus)
            request.report(Progress(f"{fault.reason}; looking again, {duration(waited)}"))

    def _try_gpus(self) -> tuple[GpuTrial, GpuFault | None]:
        uses_cuda = self.request.plan.engine.backend in ("auto", "cuda")
        contexts = self.offer.gpus if uses_cuda else 0
        trial = self.agent.call(try_gpus, contexts=contexts, limit=HANG_SECONDS)
        self.gpus = tuple(gpu["uuid"] for gpu in trial["gpus"] if gpu["uuid"].startswith("GPU-"))
        own_system = bool(self.machine.image) and not CLOUDS[self.machine.cloud].rents_containers
        return trial, find_gpu_fault(trial, self.offer, own_system=own_system)

    def _check_link(self, download: _Download) -> None:
        """Return as soon as the download has been fast enough, which on a good host is at once."""
        request = self.request
        for _ in poll(download.started + LINK_SECONDS - time.monotonic(), 0.1, request.cancel):
            if download.is_settled.is_set():
                return
            request.report(Progress("measuring the link"))
        if download.received is None:
            return
        wanted = sum({part.key: part.size for part in request.plan.parts}.values())
        seconds = time.monotonic() - download.started
        if reason := find_link_fault(self.offer, download.received, seconds, wanted):
            if request.may_refuse_slow:
                raise BadHost(reason, gpus=self.gpus, is_slow=True)
            request.warn(f"warning: {self.machine.id} is kept, although {reason}.")
