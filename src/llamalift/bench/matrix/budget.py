"""The cap on spending: a machine is launched only with a deadline that the rest can pay for."""

import math
from collections.abc import Iterable

from llamalift.project.bench_leases import Lease
from llamalift.spec.sections.guard import GuardSpec
from llamalift.spec.stack import Spec

_ESTIMATES, _SHORTEST_HOURS = 3, 0.5
IDLE_MINUTES = 15
# The part of its time that a machine keeps for being stopped, and the most that this is.
_STOP_SHARE, _STOP_SECONDS = 0.2, 180


def wanted_hours(spec: Spec, estimate: float) -> float:
    """The deadline of a machine that is expected to take `estimate` seconds."""
    ample = max(_SHORTEST_HOURS, _ESTIMATES * estimate / 3600)
    return spec.bench.max_hours or min(ample, spec.guard.max_hours or ample)


def granted_hours(spec: Spec, estimate: float, price: float, left: float, alone: bool) -> float:
    """0 when it may not be launched now.

    While others run, their unused time will come back, so only a machine that is `alone` settles
    for less than it wants, and never for less than its estimate.
    """
    wanted = wanted_hours(spec, estimate)
    if price * wanted <= left:
        return wanted
    enough = working_seconds(left / price) >= estimate
    return left / price if alone and enough and not spec.bench.max_hours else 0


def working_seconds(hours: float) -> float:
    """The stop begins before the deadline, since a machine bills until it has ended."""
    return hours * 3600 - min(_STOP_SECONDS, hours * 3600 * _STOP_SHARE)


def left_of(budget: float | None, leases: Iterable[Lease]) -> float:
    """A machine that has not been seen to end counts up to its deadline."""
    taken = (each.price * each.hours if each.spent is None else each.spent for each in leases)
    return math.inf if budget is None else budget - sum(taken)


def guard_for(spec: Spec, hours: float) -> GuardSpec:
    """A machine gets the account's key only where the stack says so. On AWS it needs none."""
    keyless = spec.machine.clouds == ("aws",)
    chosen = spec.guard.enforcer
    return GuardSpec(
        max_hours=hours,
        idle_minutes=min(spec.guard.idle_minutes or IDLE_MINUTES, IDLE_MINUTES),
        enforce=chosen if chosen != "none" else "host" if keyless else "reap",
        on_failure="destroy",
    )
