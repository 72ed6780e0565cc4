"""The route of an offer's machine, as far as it can be told without a host or a network."""

from collections.abc import Mapping

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.plan import cuda
from llamalift.plan.backend import choose_backend
from llamalift.plan.plan import Plan
from llamalift.plan.routes.choice import Choice
from llamalift.plan.routes.container import in_container
from llamalift.plan.routes.forecast import on_offer, ordinary_facts, rented_facts, with_driver
from llamalift.provision.routes import load_route
from llamalift.provision.routes.selection import choose_route
from llamalift.spec.routes import RouteName
from llamalift.values.facts import Facts
from llamalift.values.machine import Offer


def forecast(plan: Plan, offer: Offer, failed: Mapping[RouteName, str] | None = None) -> Choice:
    """Return the route that an offer's machine would get, leaving out those that have `failed`."""
    return _choose(on_offer(plan, offer), rented_facts(offer), failed)


def route_obstacle(plan: Plan, offer: Offer) -> str | None:
    """Return why the stack's route cannot serve this offer, with its driver or else with any.

    A driver that is known beforehand does not change the route: another offer is taken.
    """
    try:
        route = forecast(plan, offer.model_copy(update={"cuda": None})).route
    except LlamaliftError as error:
        return str(error).rstrip(".")
    if offer.cuda is None or _gets_route(on_offer(plan, offer), rented_facts(offer), route):
        return None
    return (
        f"its driver runs CUDA {offer.cuda} at most, and install: {route} needs "
        f"{least_cuda_for(plan, offer, route)} there"
    )


def least_cuda(plan: Plan) -> str | None:
    """Return the oldest CUDA that the driver of a container for this plan may have, on any card."""
    placed = in_container(plan)
    facts = ordinary_facts(plan.machine.gpu_count, in_job=False, in_container=True)
    with suppress(LlamaliftError):  # the offers are ranked next, which says why
        return _find_least_cuda(placed, facts, _choose(placed, facts).route)
    return None


def least_cuda_for(
    plan: Plan, offer: Offer, route: RouteName, floor: str | None = None
) -> str | None:
    """Return the oldest CUDA, from `floor` on, with which an offer's machine can take the route."""
    preferring = on_offer(plan, offer).model_copy(update={"preferred_install": route})
    if plan.preferred_install != route:
        preferring = preferring.model_copy(update={"preferred_version": None})
    return _find_least_cuda(preferring, rented_facts(offer), route, floor)


def driver_risk(plan: Plan, offer: Offer) -> str | None:
    """Return a warning if a driver that clouds still install would end the stack's only route."""
    route = plan.engine.install
    # A container's launch names the driver that it needs.
    if route == "auto" or offer.cuda or on_offer(plan, offer).container:
        return None
    need = load_route(route).driver_risk(rented_facts(offer))
    if need is None:
        return None
    return (
        f"On the {offer.gpu_name}, install: {route} needs {need}, and no offer names its driver. "
        "With install: auto, an older one only changes the route."
    )


def _choose(plan: Plan, facts: Facts, failed: Mapping[RouteName, str] | None = None) -> Choice:
    return choose_route(plan, facts, choose_backend(plan, facts), plan.preferred_install, failed)


def _gets_route(plan: Plan, facts: Facts, route: RouteName) -> bool:
    # No image starts on a driver that runs none of the toolkits.
    if plan.container and not cuda.runnable_toolkits(facts.driver):
        return False
    try:
        return _choose(plan, facts).route == route
    except LlamaliftError:
        return False


def _find_least_cuda(
    plan: Plan, facts: Facts, route: RouteName, floor: str | None = None
) -> str | None:
    for version in cuda.VERSIONS:
        if floor and cuda.number(version) < cuda.number(floor):
            continue
        if _gets_route(plan, with_driver(facts, version), route):
            return version
    return floor
