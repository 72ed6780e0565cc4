"""Ubuntu's automatic upgrades, which can replace a driver's libraries under its loaded module."""

import time
from pathlib import Path

from llamalift.onhost.install.debian import apt
from llamalift.onhost.runtime.calls import call
from llamalift.onhost.runtime.wire import HostError, send
from llamalift.onhost.system.shell import answer, capture, exists, sudo

_UNITS = ("apt-daily", "apt-daily-upgrade")
_POLL_SECONDS = 0.5


@call
def turn_off_upgrades(root: Path) -> bool:
    """Stop the timers for good, and return whether any was on and could be stopped."""
    timers = [f"{unit}.timer" for unit in _UNITS]
    # It exits 0 if any of them is enabled.
    if not (exists("apt-get") and answer(["systemctl", "is-enabled", *timers])):
        return False
    return capture([*sudo(), "systemctl", "mask", "--now", *timers])[0] == 0


@call
def settle_upgrades(root: Path, timeout: float) -> None:
    """Wait for an upgrade that had begun, and then hold the driver's packages where they are."""
    deadline = time.monotonic() + timeout
    while _upgrade_is_running():
        if time.monotonic() > deadline:
            raise HostError(
                f"The automatic upgrade is still running after {timeout:g} s.",
                remedy="Run `up` again, or raise timeouts.apt_lock.",
            )
        send(progress={"text": "waiting for an automatic upgrade to end"})
        time.sleep(_POLL_SECONDS)
    if drivers := [package for package in apt.list_installed() if apt.is_driver(package)]:
        # Another program may hold dpkg's lock. With the timers off, the hold is only a courtesy.
        capture([*sudo(), "apt-mark", "hold", *drivers])


def _upgrade_is_running() -> bool:
    services = [f"{unit}.service" for unit in _UNITS]
    states = answer(["systemctl", "show", "--property=ActiveState", "--value", *services])
    return "activating" in states.split()
