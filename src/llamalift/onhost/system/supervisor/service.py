"""What a service is, and what a supervisor does for one."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

NOT_RUNNING = "is not running"
STOPPING = "is stopping"
SUSPENDED = "is suspended"


class UnitExtras(NamedTuple):
    """What only systemd can do for a service, as lines of its unit."""

    after: Sequence[str] = ()
    """The units that start first at a boot."""
    before_start: Sequence[str] = ()
    """Lines above `ExecStart`, such as a sandbox."""
    after_start: Sequence[str] = ()
    last: Sequence[str] = ()


class Service(NamedTuple):
    """A program that is to keep running."""

    description: str
    argv: Sequence[str]
    reload_argv: Sequence[str] = ()
    """The command that makes it take new settings."""
    user: str | None = None
    """Whom systemd runs it as, if not root. A detached service is its caller's."""
    environment: Mapping[str, str] | None = None
    """All the variables of a detached service. By default it has its caller's."""
    environment_file: Path | None = None
    """The same for systemd, which keeps them out of the unit that anyone can read."""
    log: Path | None = None
    """Where its output goes. The log of the start before becomes `.previous`."""
    restart: Literal["always", "on-failure"] = "always"
    restart_seconds: int = 5
    restarts_itself: bool = False
    """When it is detached, it needs no parent that starts it again."""
    stop_seconds: int | None = None
    """How long systemd lets it take to end, if not for the usual time."""
    unit: UnitExtras = UnitExtras()


class Supervisor(Protocol):
    """Keeps one service running, from whatever state that is in."""

    def restart(self, service: Service) -> None:
        """End the service if it runs, and start it as described."""

    def ensure(self, service: Service) -> bool:
        """Have the service run, and return whether it had to be started."""

    def reload(self, service: Service) -> None:
        """Run the service's `reload_argv`, and raise `HostError` if that fails."""

    def wake(self) -> None:
        """Let a service that is suspended carry on, with the connections that it has."""

    def remove(self) -> None:
        """End the service, and see that nothing starts it again."""

    def find_pid(self) -> int | None:
        """Return the process from which all of the service's descend, if it has one."""

    def find_fault(self) -> str | None:
        """Return what is wrong with a service that should be running, such as `SUSPENDED`."""

    def starts_at_boot(self) -> bool:
        """Return whether the service would come back after a reboot."""

    def read_output(self) -> str:
        """Return the last lines that a service with no `log` has printed."""
