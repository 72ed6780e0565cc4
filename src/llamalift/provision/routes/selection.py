"""Which route installs the engine on a host, and why. It does no I/O."""

from collections.abc import Mapping

from llamalift.errors import LlamaliftError
from llamalift.plan.cuda import Unsuitable
from llamalift.plan.plan import Plan
from llamalift.plan.routes.choice import Choice, possible_routes, why_too_old
from llamalift.plan.routes.container import runs_from_image
from llamalift.provision.context import StepContext
from llamalift.provision.routes import load_route
from llamalift.spec.routes import ROUTE_TABLE, Backend, RouteName, route_info
from llamalift.spec.sections.engine import EngineSpec
from llamalift.values.facts import Facts

_NO_INSTALL = "the container starts from llama.cpp's own image, so the engine needs no install"


def choose_route(
    plan: Plan,
    facts: Facts,
    backend: Backend,
    locked: str | None = None,
    failed: Mapping[RouteName, str] | None = None,
) -> Choice:
    """Return the route for this host. `failed` holds those that were tried, with the reasons."""
    candidates = _quickest_first(plan, facts, backend)
    obstacles: dict[RouteName, str] = {}
    for route in candidates:
        if why := (failed or {}).get(route) or _find_obstacle(route, plan, facts, backend):
            obstacles[route] = why
    open_routes = [route for route in candidates if route not in obstacles]
    if not open_routes:
        raise _refusal(plan, facts, backend, obstacles)
    best = open_routes[0]
    if plan.engine.install != "auto":
        return Choice(best, "the stack names it")
    if len(candidates) == 1:
        return Choice(best, f"the stack sets {_deciding_key(plan.engine)}")
    for route in open_routes:
        if route == locked:
            return Choice(route, "the lock file names it")
    passed_over = [
        f"not {route}: {obstacles[route]}"
        for route in candidates[: candidates.index(best)]
        if not _is_only_for_another(route, backend)
    ]
    merit = _NO_INSTALL if runs_from_image(plan, best) else route_info(best).merit
    return Choice(best, "; ".join([merit, *passed_over]))


def choose_for(context: StepContext) -> Choice:
    """Return the route for a set-up, given its lock file and the routes that have failed."""
    return choose_route(
        context.plan, context.facts, context.backend, context.locked.install, context.failed_routes
    )


def server_programs(engine: EngineSpec) -> dict[str, str]:
    """Return each program that the server needs by any route, and the package that holds it."""
    return {"venv": "python3-venv"} if engine.bindings else {}


def needed_programs(plan: Plan, route: RouteName, facts: Facts) -> dict[str, str]:
    """Return each program that the route and the server need, and the package that holds it."""
    if runs_from_image(plan, route):
        return {}
    return {**load_route(route).programs(facts), **server_programs(plan.engine)}


def _deciding_key(engine: EngineSpec) -> str:
    """Return the key that leaves `auto` only one route."""
    if engine.path:
        return "path"
    if engine.needs_source:
        return engine.needs_source
    return "rpc" if engine.rpc else "cuda"


def _is_only_for_another(route: RouteName, backend: Backend) -> bool:
    """Return whether the route serves one other backend alone, so that nobody expects it here."""
    backends = route_info(route).backends
    return len(backends) == 1 and backend not in backends


def _quickest_first(plan: Plan, facts: Facts, backend: Backend) -> list[RouteName]:
    def place(route: RouteName) -> float:
        if runs_from_image(plan, route):
            return -1
        in_table = list(ROUTE_TABLE).index(route)
        is_fetched_anew = plan.machine.volume and route_info(route).outside_volume
        if is_fetched_anew or load_route(route).is_slower_than_next(facts, backend):
            return in_table + 1.5  # between the next one and the one after it
        return in_table

    return sorted(possible_routes(plan.engine, in_job=facts.in_job), key=place)


def _find_obstacle(route: RouteName, plan: Plan, facts: Facts, backend: Backend) -> str | None:
    if backend not in route_info(route).backends:
        return f"it has no {backend} build"
    if too_old := why_too_old(plan, route, backend):
        return too_old.rstrip(".")
    try:
        lacking = load_route(route).check_host(plan, facts, backend)
    except Unsuitable as reason:
        return str(reason)
    programs = needed_programs(plan, route, facts)
    lacking += [package for name, package in programs.items() if name not in facts.programs]
    if not lacking or facts.can_install:
        return None
    if facts.in_job:
        return f"the job lacks {', '.join(lacking)}, which machine.slurm.modules can load"
    if facts.mac:
        return f"the Mac lacks {', '.join(lacking)}; Xcode's tools and Homebrew have the like"
    lack = "sudo asks for a password" if facts.apt else "it has no apt"
    return f"the host lacks {', '.join(lacking)}, which llamalift cannot install since {lack}"


def _refusal(
    plan: Plan, facts: Facts, backend: Backend, obstacles: Mapping[RouteName, str]
) -> LlamaliftError:
    reasons = " ".join(f"install: {route} cannot work: {why}." for route, why in obstacles.items())
    # As if the stack named only its server, and so each route took its default version.
    bare = EngineSpec(server=plan.engine.server)
    unnamed = plan.model_copy(update={"engine": bare, "release": None})
    for route in _quickest_first(unnamed, facts, backend):
        if route not in obstacles and not _find_obstacle(route, unnamed, facts, backend):
            return LlamaliftError(reasons, remedy=f"Use install: {route}.")
    return LlamaliftError(reasons, remedy="Mend one of these, or use another machine.")
