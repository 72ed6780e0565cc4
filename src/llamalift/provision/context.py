"""What the steps share while they set one host up."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from llamalift.errors import LlamaliftError
from llamalift.plan.backend import choose_backend
from llamalift.plan.plan import Plan
from llamalift.plan.routes.choice import Choice, as_unit, choose_route
from llamalift.plan.routes.versions import route_version
from llamalift.provision.facts import read_facts
from llamalift.remote.agent import Agent
from llamalift.spec.sections.engine import Backend, Route
from llamalift.values.facts import Facts
from llamalift.values.lock import Observed
from llamalift.values.progress import Report
from llamalift.values.proof import Proof


@dataclass(frozen=True)
class Team:
    members: dict[str, str]
    """Each one's key."""
    pem: str
    """The gateway's certificate and its private key."""
    renew_by: float | None
    """When it ends, if it is ours to renew."""


@dataclass
class StepContext:
    """Steps pass nothing to each other but through the host, so each can also run alone."""

    plan: Plan
    agent: Agent
    api_key: str = field(repr=False)
    hub_token: str | None = field(repr=False)
    locked: Observed
    """What the last proven host had."""
    strict: bool = False
    """Any departure from `locked` is an error."""
    team: Team | None = field(default=None, repr=False)
    """The gateway's secrets. Only Pulumi has them."""
    observed: dict[str, Any] = field(default_factory=dict)
    """What the steps find, for the lock."""
    found: dict[str, Any] = field(default_factory=dict)
    """What one step has asked of the host or the cache, so that the next need not."""
    failed_routes: dict[Route, str] = field(default_factory=dict)
    """Those that `auto` has tried on this host, each with why it failed."""
    proof: Proof | None = None
    unsettled: bool = False
    """A new server has been started, and neither made the last good one nor withdrawn."""
    undo: Callable[[], str] | None = None
    """Set by a step that failed. It puts the last good server back, and says how that went."""

    @cached_property
    def facts(self) -> Facts:
        return read_facts(self.agent)

    @cached_property
    def backend(self) -> Backend:
        return choose_backend(self.plan, self.facts)

    @cached_property
    def choice(self) -> Choice:
        locked = self.locked.install
        return choose_route(self.plan, self.facts, self.backend, locked, self.failed_routes)

    @property
    def route(self) -> Route:
        return self.choice.route

    @property
    def as_unit(self) -> bool:
        return as_unit(self.plan, self.facts)

    def wanted_version(self) -> str | None:
        """Return the stack's version, the locked one or the route's default. conda has none."""
        same = (self.locked.install, self.locked.backend) == (self.route, self.backend)
        locked = self.locked.default_version if same else None
        preferred = {"preferred_install": self.route, "preferred_version": locked}
        return route_version(self.plan.model_copy(update=preferred), self.route)

    def version(self, newest: str | None = None) -> str:
        """Return the version to install, and note it for the lock if the stack names none."""
        version = self.wanted_version() or newest
        assert version is not None, "a route with no default passes its newest"
        if not self.plan.engine.version:
            self.observed["default_version"] = version
        return version

    def give_up_route(self, reason: str) -> None:
        """Forget the route, and all that its steps found, so that the next one is chosen."""
        self.failed_routes[self.route] = reason
        self.observed, self.found, self.proof = {}, {}, None
        # The route may have installed programs, or waited while the host changed.
        del self.choice, self.facts

    def departs(self, change: str) -> str:
        """The words that report a departure from the lock, where one is allowed."""
        if self.strict:
            raise LlamaliftError(
                f"This host would get {change}, and --locked allows no change. Use a machine like "
                "the last one, or leave --locked out."
            )
        return change


@dataclass(frozen=True)
class Step:
    name: str
    run: Callable[[StepContext, Report], str]
    """Observes, acts on the difference, and says what it did or why it did nothing."""
    after: tuple[str, ...] = ()
    needed: Callable[[StepContext], bool] = lambda setup: True
    """Whether the route and the backend have any use for it."""
