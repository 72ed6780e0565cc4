"""Which builds of llama.cpp a machine is expected to get, before there is one to look at."""

from collections.abc import Iterator

from llamalift.debug import log_swallowed
from llamalift.errors import LlamaliftError
from llamalift.plan.backend import choose_backend
from llamalift.plan.plan import Plan
from llamalift.plan.routes.container import as_rented
from llamalift.plan.routes.forecast import ordinary_facts
from llamalift.plan.routes.versions import PINNED_SOURCE, route_version
from llamalift.provision.facts import read_own_facts
from llamalift.provision.routes import load_route
from llamalift.provision.routes.selection import choose_route
from llamalift.spec.routes import RouteName
from llamalift.values.facts import Facts


def list_expected_builds(plan: Plan) -> Iterator[str]:
    """Yield the version of each route that suits the machine, in the order that it tries them.

    Where no route's version can be told, as for a host's own program, it yields the default.
    """
    # Of a stack that may get a container or not, the other machine's routes come first.
    plan = as_rented(plan)[-1]
    facts = _expected_facts(plan)
    tried: dict[RouteName, str] = {}
    found = False
    try:
        backend = choose_backend(plan, facts)
        while True:
            route = choose_route(plan, facts, backend, plan.preferred_install, tried).route
            tried[route] = "its build was tried"
            if version := _version_of(plan, route, facts):
                found = True
                yield version
    except LlamaliftError as error:  # no route is left
        log_swallowed(error)
    if not found:
        yield PINNED_SOURCE.version


def _version_of(plan: Plan, route: RouteName, facts: Facts) -> str | None:
    try:
        return route_version(plan, route) or load_route(route).require_published(plan, facts, None)
    except LlamaliftError as error:
        log_swallowed(error)
        return None


def _expected_facts(plan: Plan) -> Facts:
    """Return this computer's facts, or for any other machine those of a rented one."""
    if plan.machine.kind.is_this_computer:
        return read_own_facts()
    in_job = plan.machine.kind.is_on_cluster
    return ordinary_facts(plan.machine.gpu_count, in_job=in_job, in_container=bool(plan.container))
