"""Which version of the engine each route installs."""

from llamalift.plan.plan import Plan
from llamalift.spec.routes import RouteName, route_info
from llamalift.spec.sections.engine import EngineSpec
from llamalift.values.catalog.builds import (
    BUILDS,
    BUILDS_INSIDE,
    COMMITS,
    PUBLISHED,
    build_number,
    release_numbers,
)
from llamalift.values.lock import LockedEngine


def _newest_examined(builds: list[str]) -> str:
    """Skip the builds past the newest examined one, whose flags and log may have changed."""
    return max((name for name in builds if build_number(name) <= BUILDS[-1]), key=build_number)


PINNED_SOURCE = LockedEngine(version=f"b{BUILDS[-1]}", commit=COMMITS[f"b{BUILDS[-1]}"])
PINNED_PROGRAM = _newest_examined(PUBLISHED["prebuilt"])
PINNED_IMAGE = _newest_examined(PUBLISHED["docker"])
PINNED_WHEEL = max(PUBLISHED["wheel"], key=release_numbers)
PINNED_BINDINGS = max(BUILDS_INSIDE, key=release_numbers)
"""The release that is compiled from source."""


def pinned_version(engine: EngineSpec, route: RouteName) -> str | None:
    """Return the route's default: its newest version that is known to work, if any is known."""
    if route_info(route).compiles:
        return PINNED_BINDINGS if engine.bindings else PINNED_SOURCE.version
    if route not in PUBLISHED:
        return None
    if engine.bindings:
        return max(PUBLISHED[route], key=release_numbers)
    return _newest_examined(PUBLISHED[route])


def route_version(plan: Plan, route: RouteName) -> str | None:
    """Return what the route would install: the stack's version, the lock's, or the default."""
    if plan.engine.version:
        return plan.engine.version
    if route_info(route).compiles and plan.source:
        return plan.source.version
    if route == plan.preferred_install and plan.preferred_version:
        return plan.preferred_version
    if plan.release and plan.release.route == route:
        return plan.release.version
    return pinned_version(plan.engine, route)


def build_in(version: str | None) -> int | None:
    """Return the llama.cpp build that a version is, or that a release of the bindings bundles."""
    if version and version.startswith("b"):
        return build_number(version)
    return BUILDS_INSIDE.get(version or "")


def describe_version(plan: Plan, version: str) -> str:
    """Return the words for a version, such as `b12359 (v1.0.0)` or `0.3.36 (llama.cpp b11312)`."""
    notes = []
    if plan.release and plan.engine.version:
        notes.append(plan.release.name)
    if version in BUILDS_INSIDE:
        notes.append(f"llama.cpp b{BUILDS_INSIDE[version]}")
    return f"{version} ({', '.join(notes)})" if notes else version
