"""Holding a stack's `extra_args` against the builds that it may get, before there is a host.

A build's flags are known if it has a table. One between two tables is taken to refuse what both
refuse. Of any other build nothing is certain, so its mistakes are warnings until the host's check.
"""

from collections.abc import Sequence

from llamalift.plan.model import ModelPlan
from llamalift.plan.plan import Plan
from llamalift.plan.routes.choice import likely_backend, possible_routes
from llamalift.plan.routes.container import as_rented, list_routes
from llamalift.plan.routes.versions import PINNED_IMAGE, PINNED_PROGRAM, build_in, route_version
from llamalift.plan.server.flags import Mistake, as_router_passes, find_mistakes
from llamalift.plan.server.router import is_routed
from llamalift.spec.fields import BadKey
from llamalift.spec.routes import RouteName, route_info
from llamalift.values.catalog.flags import FlagTable, flag_tables

_Engine = tuple[RouteName, str | None]
"""A route, and the version that it would install if that can be told."""


def require_known_flags(plan: Plan) -> None:
    """Refuse an argument on which the server would exit, whichever open route installs it."""
    _require(plan, _possible_engines(plan))


def require_flags_of(plan: Plan, route: RouteName, version: str | None) -> None:
    """Refuse an argument on which this very build would exit."""
    _require(plan, [(route, version)])


def doubtful_flags(plan: Plan) -> list[str]:
    """Return a warning for each argument on which the server may exit."""
    warnings: dict[tuple[str, str], str] = {}
    for model in plan.models:
        for route, version in _possible_engines(plan):
            for build in _nearest_builds(route, version):
                for mistake in _mistakes(plan, model, build):
                    warnings.setdefault(
                        (model.alias, mistake.word),
                        f"{_key(plan, model)}: {describe_mistake(f'llama.cpp b{build}', mistake)} "
                        f"{_why_not_refused(route, version)}, so `up` checks it on the host.",
                    )
    return list(warnings.values())


def describe_mistake(server: str, mistake: Mistake) -> str:
    """Return the sentences that tell what `server` would exit on, and the remedy."""
    return f"{server} {mistake.problem}. {mistake.remedy}"


def server_words(plan: Plan, model: ModelPlan, table: FlagTable) -> list[str]:
    """Return the model's own arguments, as its server will get them."""
    return as_router_passes(model.extra_args, table) if is_routed(plan) else list(model.extra_args)


def _require(plan: Plan, engines: Sequence[_Engine]) -> None:
    reasons = []
    for model in plan.models:
        builds = {build for engine in engines for build in _nearest_builds(*engine)}
        refused = [{each.word for each in _mistakes(plan, model, build)} for build in builds]
        certain: dict[str, str] = {}
        for route, version in engines:
            for mistake in _mistakes(plan, model, _nearest_builds(route, version)[0]):
                if _is_certain(version, mistake) and all(mistake.word in each for each in refused):
                    reason = describe_mistake(f"llama.cpp {version}", mistake)
                    certain.setdefault(mistake.word, reason)
        owner = f"for {model.alias}, " if len(plan.models) > 1 else ""
        reasons += [owner + reason for reason in certain.values()]
    if reasons:
        raise BadKey("models.extra_args", "\n".join(reasons))


def _possible_engines(plan: Plan) -> list[_Engine]:
    """Return those that the stack and its lock leave open. The bindings take no arguments."""
    if plan.engine.bindings:
        return []
    routes = dict.fromkeys(route for each in as_rented(plan) for route in _likely_routes(each))
    return [(route, route_version(plan, route)) for route in routes]


def _likely_routes(plan: Plan) -> list[RouteName]:
    backend = likely_backend(plan)
    routes = list_routes(plan) if plan.container else possible_routes(plan.engine)
    if plan.machine.kind.has_nvidia_gpu or plan.engine.backend != "auto":
        routes = [route for route in routes if backend in route_info(route).backends]
    if plan.preferred_install in routes:
        routes = [route for route in routes if route == plan.preferred_install]
    elif plan.machine.kind.has_nvidia_gpu and (backend == "cuda" or plan.container):
        # The later ones are only for when this one fails.
        routes = routes[:1]
    return routes


def _nearest_builds(route: RouteName, version: str | None) -> list[int]:
    """Return the builds whose tables speak for this one, the newest first."""
    known = sorted(flag_tables(), reverse=True)
    build = build_in(version)
    if build is None:
        return known if route_info(route).may_lag else known[:1]
    later = [each for each in known if each >= build]
    earlier = [each for each in known if each <= build]
    return list(dict.fromkeys(later[-1:] + earlier[:1]))


def _mistakes(plan: Plan, model: ModelPlan, build: int) -> list[Mistake]:
    table = flag_tables()[build]
    return find_mistakes(server_words(plan, model, table), table)


def _is_certain(version: str | None, mistake: Mistake) -> bool:
    """Return whether this build makes the mistake, given that its nearest tables all do."""
    build = build_in(version)
    known = flag_tables()
    if build is None or not min(known) <= build <= max(known):
        return False
    # A flag may have come and gone between two tables. Whoever needs one has chosen that build.
    is_default = version in (PINNED_PROGRAM, PINNED_IMAGE)
    return build in known or is_default or not mistake.unheard_of


def _key(plan: Plan, model: ModelPlan) -> str:
    return f"extra_args of {model.alias}" if len(plan.models) > 1 else "extra_args"


def _why_not_refused(route: RouteName, version: str | None) -> str:
    if version is None and (reason := route_info(route).why_flags_unknown):
        return reason
    if build_in(version) in flag_tables():
        return f"The host may take another route than {route}"
    return f"llamalift does not know the flags of {version} itself"
