"""Which routes a stack leaves open. `provision/routes/selection.py` picks one for a host."""

from dataclasses import dataclass

from llamalift.errors import BadInput
from llamalift.plan.plan import Plan
from llamalift.plan.routes.versions import build_in, route_version
from llamalift.plan.support import why_cannot_serve
from llamalift.spec.routes import Backend, RouteName, route_info, routes_of
from llamalift.spec.sections.engine import EngineSpec
from llamalift.values.facts import Facts


@dataclass(frozen=True)
class Choice:
    """The route that a host gets, with the reason."""

    route: RouteName
    why: str


def possible_routes(engine: EngineSpec, *, in_job: bool = False) -> list[RouteName]:
    """Return the routes that the stack file leaves open, in the table's order."""
    routes = routes_of(engine.server)
    if engine.install != "auto":
        routes = [route_info(engine.install)]
    elif engine.path:
        routes = [route for route in routes if route.takes_path]
    elif engine.needs_source or engine.rpc:
        # No published image or wheel has RPC.
        routes = [route for route in routes if route.compiles]
    elif engine.cuda:
        routes = [route for route in routes if route.takes_cuda]
    else:
        routes = [route for route in routes if not route.takes_path]
    return [route.name for route in routes if not (in_job and route.why_not_in_job)]


def always_compiles(engine: EngineSpec) -> bool:
    """Return whether the stack leaves no way round a compile."""
    return all(route_info(route).compiles for route in possible_routes(engine))


def needs_commit(engine: EngineSpec) -> bool:
    """Return whether a host may compile llama.cpp itself, so that the plan must pin a commit."""
    may_compile = any(route_info(route).compiles for route in possible_routes(engine))
    return may_compile and not engine.bindings


def why_not_in_job(engine: EngineSpec) -> str | None:
    """Return why a Slurm job cannot use the route that the stack names."""
    return None if engine.install == "auto" else route_info(engine.install).why_not_in_job


def likely_backend(plan: Plan) -> Backend:
    """Return the backend as far as the stack tells it, before there is a host to look at."""
    if plan.engine.rpc:
        return "rpc"
    if plan.engine.backend != "auto":
        return plan.engine.backend
    return "cuda" if plan.machine.kind.has_nvidia_gpu else "cpu"


def require_new_enough(plan: Plan) -> None:
    """Refuse a model that no route's llama.cpp can load, whatever the host."""
    backend = likely_backend(plan)
    reasons = [
        why_too_old(plan, route, backend)
        for route in possible_routes(plan.engine)
        if backend in route_info(route).backends
    ]
    if reasons and all(reasons):
        raise BadInput(str(reasons[-1]))


def why_too_old(plan: Plan, route: RouteName, backend: Backend) -> str | None:
    """Return why the build that a route would install cannot serve the plan's models."""
    return why_cannot_serve(plan, build_in(route_version(plan, route)), backend)


def server_ram_mib(plan: Plan, facts: Facts) -> int:
    """Return the RAM that the server may use on a host."""
    return facts.ram_mib if runs_as_unit(plan, facts) else facts.login_ram_mib


def runs_as_unit(plan: Plan, facts: Facts) -> bool:
    """Return whether systemd runs the server, and so root runs Docker."""
    return facts.systemd and facts.root and not plan.machine.kind.is_this_computer
