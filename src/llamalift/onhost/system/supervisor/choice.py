"""Which supervisor runs a service."""

from llamalift.onhost.system.paths import ServiceId
from llamalift.onhost.system.supervisor.detached import Detached
from llamalift.onhost.system.supervisor.service import Supervisor
from llamalift.onhost.system.supervisor.systemd import Systemd, has_systemd


def choose_supervisor(which: ServiceId, *, as_unit: bool) -> Supervisor:
    """Return the supervisor to start a service with. A unit takes systemd and root."""
    return Systemd(which) if as_unit else Detached(which)


def choose_root_supervisor(which: ServiceId) -> Supervisor:
    """Return the supervisor of a service that takes root anyway: systemd, if the host has it."""
    return choose_supervisor(which, as_unit=has_systemd())


def find_supervisor(which: ServiceId) -> Supervisor:
    """Return the supervisor that a service was last started with."""
    return choose_supervisor(which, as_unit=which.unit.exists())


def remove_service(which: ServiceId) -> None:
    """End a service, whichever supervisor has it."""
    Systemd(which).remove()
    Detached(which).remove()
