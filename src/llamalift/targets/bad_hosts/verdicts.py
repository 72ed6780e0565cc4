"""Whether what a new machine shows makes it a bad host. What cannot be told passes."""

from dataclasses import dataclass

from llamalift.errors import LlamaliftError
from llamalift.onhost.system.gpu_trial import GpuTrial, SeenGpu
from llamalift.text import printable
from llamalift.values.catalog.gpus import capability, is_slice
from llamalift.values.machine import Offer
from llamalift.values.progress import duration

# An idle card shows up to about 1 GiB in use, and a virtual one about 8%.
_BUSY_MIB = 2048
_BUSY_SHARE = 0.1
# ECC takes 6% of some cards.
_SMALLEST_SHARE = 0.8

_STUB_LIBRARY = 34
_FABRIC_NOT_READY = 802
# Also a library that is too old, or does not match the kernel's driver.
_CAUSED_BY_SYSTEM = (35, _FABRIC_NOT_READY, 803, 804)

_LINK_SHARE = 0.1
# Above this it may well be the Hub that sets the pace.
_HIGHEST_FLOOR_MBIT = 200
_UNCLAIMED_FLOOR_MBIT = 20
# About what it takes to stop a machine and to boot another.
_WORTH_WAITING_SECONDS = 600


class BadHost(LlamaliftError):
    """The machine is no good, and another of its kind may be. The message is a clause: "its …"."""

    def __init__(self, reason: str, *, gpus: tuple[str, ...] = (), is_slow: bool = False) -> None:
        """Make the verdict. `gpus` are the UUIDs of the machine's, as far as they are known."""
        # It quotes a stranger's host.
        super().__init__(printable(" ".join(reason.split())).rstrip("."))
        self.gpus = gpus
        self.is_slow = is_slow


class TooDear(BadHost):
    """The machine costs more than was agreed to."""

    def __init__(self, billed: Offer, agreed: float) -> None:
        super().__init__(
            f"its real price is ${billed.price:.2f} an hour, above the agreed ${agreed:.2f}"
        )
        self.billed = billed


@dataclass(frozen=True)
class GpuFault:
    """What is wrong with a machine's GPUs just now."""

    reason: str
    may_be_late: bool = False
    """It is what a machine shows while its driver or its Fabric Manager is still starting."""


def find_gpu_fault(trial: GpuTrial, offer: Offer, *, own_system: bool) -> GpuFault | None:
    """Compare the GPUs with the offer.

    With `own_system` the driver and all that runs come from the user's image. What that can cause
    would be the same on the next machine, so it is no fault of the host's.
    """
    if trial["driver_error"]:
        if own_system:
            return None
        return GpuFault(f"nvidia-smi fails: {trial['driver_error']}", may_be_late=True)
    # nvidia-smi shows a slice as the whole card, with the memory that the other slices use.
    if trial["gpus"] and not is_slice(offer.gpu):
        if (count := len(trial["gpus"])) < offer.gpus:
            return GpuFault(f"it has {count} of the {offer.gpus} GPUs that were rented")
        flaws = [_find_flaw(gpu, offer, own_system=own_system) for gpu in trial["gpus"]]
        # A container may also see its neighbours' GPUs.
        if flaws.count(None) < offer.gpus:
            return GpuFault(next(flaw for flaw in flaws if flaw))
    code = trial["cuda_code"]
    is_excused = code == _STUB_LIBRARY or (own_system and code in _CAUSED_BY_SYSTEM)
    if trial["cuda_error"] and not is_excused:
        reason = f"CUDA does not start: {trial['cuda_error']}"
        return GpuFault(reason, may_be_late=code == _FABRIC_NOT_READY)
    return None


def _find_flaw(gpu: SeenGpu, offer: Offer, *, own_system: bool) -> str | None:
    total, used = gpu["total_mib"], gpu["used_mib"]
    # By figures, since clouds spell names in their own ways, and a better card will do.
    is_smaller = total is not None and total < _SMALLEST_SHARE * offer.gpu_mib
    rented = capability(offer.gpu)
    is_older = rented and gpu["capability"] and float(gpu["capability"]) < float(rented)
    if is_smaller or is_older:
        memory = f" with {total:,} MiB" if total else ""
        return f"its GPU is {gpu['name']}{memory}, not the {offer.gpu_name} that was rented"
    if total and used and used > max(_BUSY_MIB, _BUSY_SHARE * total) and not own_system:
        return f"its GPU is in use, with {used:,} of {total:,} MiB taken"
    return None


def link_floor(offer: Offer) -> float:
    """Return the Mbit/s from the Hub below which an offer's link is far too slow."""
    if not offer.link_mbit:
        return _UNCLAIMED_FLOOR_MBIT
    return min(_LINK_SHARE * offer.link_mbit, _HIGHEST_FLOOR_MBIT)


def find_link_fault(offer: Offer, received: int, seconds: float, wanted: int) -> str | None:
    """Judge a download of `wanted` bytes by its start. One that will soon be over passes."""
    rate = received / seconds
    mbit = rate * 8 / 1e6
    if mbit >= link_floor(offer) or wanted - received <= rate * _WORTH_WAITING_SECONDS:
        return None
    if not received:
        return f"its link brought nothing from the Hub in {duration(seconds)}"
    claim = f" of the {offer.link_mbit:,.0f} that it claims" if offer.link_mbit else ""
    left = duration((wanted - received) / rate)
    return f"its link gives {mbit:,.1f} Mbit/s{claim}, so the models would take {left}"
