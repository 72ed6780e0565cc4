"""A rented container across restarts, which may change its port, its host key and its disk.

The host key lies on the disk, so a new key means an empty disk. The container prints the key's
fingerprint at each start, and the cloud's log of that is what vouches for it.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.remote.host import Unreachable
from llamalift.remote.host_keys import HostKeyRefused, fingerprint_of
from llamalift.targets.access import RemoteTarget
from llamalift.targets.polling import poll
from llamalift.targets.rented.accounts import ask_status, cloud_of
from llamalift.targets.values import AcquireRequest
from llamalift.values.clouds import CLOUDS
from llamalift.values.machine import Machine

# A broken tunnel tries again each second, which must not use up the cloud's rate limit.
_ASK_EVERY_SECONDS = 30


def is_container(machine: Machine) -> bool:
    """Return whether the machine's cloud rents containers."""
    return CLOUDS[machine.cloud].rents_containers


def ask_for_fingerprint(machine: Machine, offered: str) -> str | None:
    """Return the fingerprint in the cloud's log, to compare with the one that a host offers.

    The log may lag behind a container that has just started, so a boot waits for them to agree.
    """
    if machine.ready:
        return _read_fingerprint_sparingly(machine, offered, _count_periods())
    shown = None
    for _ in poll(machine.connect_timeout, first=0.5):
        shown = _read_fingerprint(machine) or shown
        if shown == offered:
            break
    return shown


def log_in(target: RemoteTarget, request: AcquireRequest, machine: Machine) -> Machine:
    """Connect once, and return the machine with its host key, noting a container's empty disk."""
    if not is_container(machine):
        return target.log_in(machine)
    machine = machine.model_copy(update={"ready": False})
    try:
        entered = target.log_in(machine)
    except HostKeyRefused:
        # It may have been restarted since the cloud gave this port, which is now another's.
        if (moved := follow_restart(machine)) == machine:
            raise
        entered = target.log_in(moved)
    if machine.host_key in (None, entered.host_key):
        return entered
    request.warn(f"{machine.id} was restarted with an empty disk, and is set up anew.")
    # With no limits too, since the start command then has to drop the deadline of the launch.
    return entered.model_copy(update={"armed": "outdated"})


def has_lost_disk(machine: Machine) -> bool:
    """Return whether the cloud's log shows another host key than the machine's record."""
    if not (is_container(machine) and machine.host_key):
        return False
    return _read_fingerprint(machine) not in (None, fingerprint_of(machine.host_key))


def has_stopped_with_disk(machine: Machine) -> bool:
    """Return whether the cloud says that it is a remnant which still holds its files."""
    with suppress(LlamaliftError):
        return ask_status(machine).is_remnant_with_disk
    return False


def follow_restart(machine: Machine) -> Machine:
    """Return a container with the address that its cloud gives now, and a VM as it is."""
    with suppress(LlamaliftError):
        if is_container(machine) and (address := ask_status(machine).address):
            return machine.model_copy(update={"address": address})
    return machine


@contextmanager
def explaining_restart(machine: Machine) -> Iterator[None]:
    """Where the block cannot reach a container since it has moved, say that and name `up`."""
    try:
        yield
    except (Unreachable, HostKeyRefused):
        if restart := _describe_restart(machine, _count_periods()):
            remedy = f"Run `llamalift up -s {machine.stack}` to repair it."
            raise Unreachable(restart, remedy=remedy) from None
        raise


def is_past_launch_deadline(machine: Machine) -> bool:
    """Return whether it is a container that only an extension keeps running."""
    hours = machine.limits.max_hours if machine.limits else None
    if not (hours and is_container(machine)):
        return False
    return time.time() > machine.launched_at + hours * 3600


def warn_of_launch_limits(machine: Machine) -> str:
    """Say that a container forgets a change to its limits along with its disk."""
    return (
        "A restart that empties the container's disk brings back the limits of its launch, until "
        f"the next `llamalift up -s {machine.stack}`."
    )


def _count_periods() -> float:
    """Return a number that keys a cached answer, so that the answer expires."""
    return time.monotonic() // _ASK_EVERY_SECONDS


@lru_cache(maxsize=8)
def _describe_restart(machine: Machine, period: float) -> str | None:
    address = follow_restart(machine).address
    if address == machine.address:
        return None
    loss = " with an empty disk" if has_lost_disk(machine) else ""
    return f"The container {machine.id} was restarted{loss}, and has moved to {address}."


@lru_cache(maxsize=8)
def _read_fingerprint_sparingly(machine: Machine, offered: str, period: float) -> str | None:
    return _read_fingerprint(machine)


def _read_fingerprint(machine: Machine) -> str | None:
    with suppress(LlamaliftError):
        return cloud_of(machine).host_key_fingerprint(str(machine.id))
    return None
