"""The route of an offer's machine, as far as it can be told without a host or a network."""

from collections.abc import Mapping

from llamalift.errors import LlamaliftError
from llamalift.plan.backend import choose_backend
from llamalift.plan.plan import Plan
from llamalift.plan.routes.choice import Choice
from llamalift.plan.routes.forecast import rented_facts
from llamalift.provision.routes import load_route
from llamalift.provision.routes.selection import choose_route
from llamalift.spec.routes import RouteName
from llamalift.values.machine import Offer


def forecast(plan: Plan, offer: Offer, failed: Mapping[RouteName, str] | None = None) -> Choice:
    """Return the route that an offer's machine would get, leaving out those that have `failed`."""
    facts = rented_facts(offer)
    return choose_route(plan, facts, choose_backend(plan, facts), plan.preferred_install, failed)


def route_obstacle(plan: Plan, offer: Offer) -> str | None:
    """Return why no driver would let the stack's route serve this offer."""
    try:
        forecast(plan, offer)
    except LlamaliftError as error:
        return str(error).rstrip(".")
    return None


def driver_risk(plan: Plan, offer: Offer) -> str | None:
    """Return a warning if a driver that clouds still install would end the stack's only route."""
    route = plan.engine.install
    if route == "auto":
        return None
    need = load_route(route).driver_risk(rented_facts(offer))
    if need is None:
        return None
    return (
        f"On the {offer.gpu_name}, install: {route} needs {need}, and no offer names its driver. "
        "With install: auto, an older one only changes the route."
    )
