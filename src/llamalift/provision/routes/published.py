"""What the routes' makers have published, asked before anything is rented."""

from dataclasses import dataclass

from llamalift.errors import BadInput
from llamalift.plan.plan import Plan
from llamalift.plan.routes.choice import Choice, possible_routes
from llamalift.plan.routes.container import list_images
from llamalift.plan.routes.forecast import on_offer, rented_facts
from llamalift.plan.routes.versions import route_version
from llamalift.plan.server.build_flags import require_flags_of
from llamalift.provision.engine.quantizer import require_quantizers
from llamalift.provision.routes import load_route
from llamalift.provision.routes.forecast import forecast
from llamalift.provision.routes.protocol import NotPublished
from llamalift.spec.routes import IMAGE_ROUTE, Backend, RouteName, route_info
from llamalift.spec.stack import Spec
from llamalift.values.machine import ContainerImage, Offer


@dataclass(frozen=True)
class ExpectedEngine:
    """What a machine of some offer would install."""

    choice: Choice
    version: str | None
    images: list[ContainerImage]
    """For a container, those that it may start from, best first."""


def expected_engine(plan: Plan, offer: Offer) -> ExpectedEngine:
    """Return the first route that has the engine. Raises if the stack or its lock allow none.

    It also raises if that build would exit on a model's `extra_args`, or if the route leaves
    no llama-quantize that is new enough.
    """
    facts = rented_facts(offer)
    placed = on_offer(plan, offer)
    missing: dict[RouteName, str] = {}
    while True:
        choice = forecast(plan, offer, missing)
        wanted = route_version(plan, choice.route)
        try:
            version = load_route(choice.route).require_published(placed, facts, wanted)
        except NotPublished as reason:
            if plan.engine.install != "auto" or choice.route == plan.preferred_install:
                raise _refusal(plan, choice.route, str(reason)) from None
            missing[choice.route] = str(reason)
        else:
            require_flags_of(plan, choice.route, version)
            require_quantizers(placed, choice.route, facts)
            images = list_images(plan, choice.route, facts) if placed.container else []
            return ExpectedEngine(choice, version, images)


def latest_version(spec: Spec, backend: Backend) -> str | None:
    """Return the newest version of the first route that the stack allows.

    None stands for llama.cpp's newest tag.
    """
    routes = possible_routes(spec.engine)
    machine = spec.machine
    only_containers = {row.rents_containers for row in machine.cloud_rows} == {True}
    if only_containers and IMAGE_ROUTE in routes and not machine.container_image:
        return load_route(IMAGE_ROUTE).find_latest(spec, "cuda")
    for name in routes:
        route = route_info(name)
        is_left_out = route.skips_builds and spec.engine.install == "auto"
        if backend in route.backends and not is_left_out:
            return load_route(name).find_latest(spec, backend)
    return None


def _refusal(plan: Plan, route: RouteName, reason: str) -> BadInput:
    if plan.engine.install == "auto":
        return BadInput(
            f"The lock file names install {route}, and {reason}.",
            remedy="To let auto choose again, run `llamalift lock`.",
        )
    if plan.engine.version:
        return BadInput(
            f"engine.version: {reason}.",
            remedy="Not every version is published for each route: choose another, leave the key "
            "out, or use install: auto.",
        )
    return BadInput(
        f"engine.install: {reason}.", remedy="Use install: auto, or name another engine.version."
    )
