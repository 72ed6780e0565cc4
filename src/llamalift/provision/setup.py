"""What the steps share while they set one host up."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from llamalift.plan.engine import Backend, Route, choose_backend, choose_route
from llamalift.plan.plan import Plan
from llamalift.provision.agent import Agent
from llamalift.provision.facts import read_facts
from llamalift.values.facts import Facts
from llamalift.values.lock import Observed
from llamalift.values.progress import Report
from llamalift.values.proof import Proof


@dataclass
class Setup:
    """Steps pass nothing to each other but through the host, so each can also run alone."""

    plan: Plan
    agent: Agent
    api_key: str = field(repr=False)
    hub_token: str | None = field(repr=False)
    observed: Observed
    """From the lock. The steps replace it with what they find."""
    proof: Proof | None = None

    @cached_property
    def facts(self) -> Facts:
        return read_facts(self.agent)

    @cached_property
    def backend(self) -> Backend:
        return choose_backend(self.plan, self.facts)

    @property
    def route(self) -> Route:
        return choose_route(self.plan.engine, self.plan.machine)


@dataclass(frozen=True)
class Step:
    name: str
    run: Callable[[Setup, Report], str]
    """Observes, acts on the difference, and says what it did or why it did nothing."""
    after: tuple[str, ...] = ()
    routes: tuple[Route, ...] = ("source", "conda", "existing")
