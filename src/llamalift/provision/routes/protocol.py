"""What each route implements."""

from abc import ABC, abstractmethod

from llamalift.errors import BadInput
from llamalift.plan.plan import Plan
from llamalift.provision.context import Outcome, StepContext
from llamalift.spec.routes import Backend, RouteInfo
from llamalift.spec.stack import Spec
from llamalift.values.facts import Facts
from llamalift.values.progress import Report


class NotPublished(BadInput):
    """A route lacks the engine. The message is a clause that says so."""


class Route(ABC):
    """A way to get an engine onto a host. Only `install` has no default."""

    steps: frozenset[str] = frozenset()
    """The steps that prepare for `install`, or follow it, and that other routes go without."""
    is_suspect: bool = False
    """It is blamed for a server that fails, even if the log names no cause."""

    def __init__(self, info: RouteInfo) -> None:
        self.info = info

    def check_host(self, plan: Plan, facts: Facts, backend: Backend) -> list[str]:
        """Return what apt must add beside `programs`, or raise Unsuitable. It does no I/O."""
        return []

    def programs(self, facts: Facts) -> dict[str, str]:
        """Return each program that `install` needs on the host, and the package that holds it."""
        return {}

    def is_slower_than_next(self, facts: Facts, backend: Backend) -> bool:
        """Return whether the table's next route is the quicker one on this host."""
        return False

    def driver_risk(self, facts: Facts) -> str | None:
        """Return what the route needs on these cards that a cloud's driver may not meet."""
        return None

    def require_published(self, plan: Plan, facts: Facts, version: str | None) -> str | None:
        """Return the version that a host would get, or raise NotPublished. It needs no host."""
        return version

    def find_latest(self, spec: Spec, backend: Backend) -> str | None:
        """Return the newest version that it has. None stands for llama.cpp's newest tag."""
        return None

    @abstractmethod
    def install(self, context: StepContext, report: Report) -> Outcome:
        """Put the engine on the host unless it is there, and make it the one that serves."""
