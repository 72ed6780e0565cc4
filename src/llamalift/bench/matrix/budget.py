"""The cap on spending: a machine is launched only with a deadline that the rest can pay for."""

import math
from collections.abc import Iterable
from typing import Literal

from llamalift.project.bench_leases import Lease
from llamalift.spec.sections.guard import GuardSpec
from llamalift.spec.stack import Spec

IDLE_MINUTES = 15
# A deadline is so many times the estimate, and no shorter than this.
_ESTIMATES = 3
_SHORTEST_HOURS = 0.5
# The part of its time that a machine keeps for being stopped, and the most that this is.
_STOP_SHARE = 0.2
_STOP_SECONDS = 180


def wanted_hours(spec: Spec, estimate: float) -> float:
    """Return the deadline of a machine that is expected to take `estimate` seconds."""
    if spec.bench.max_hours:
        return spec.bench.max_hours
    ample = max(_SHORTEST_HOURS, _ESTIMATES * estimate / 3600)
    return min(ample, spec.guard.max_hours or math.inf)


def granted_hours(spec: Spec, estimate: float, price: float, left: float, *, alone: bool) -> float:
    """Return the deadline that `left` USD can pay for, or 0 if the machine may not be launched now.

    While others run, their unused time will come back, so only a machine that is `alone` settles
    for less than it wants, and never for less than its estimate.
    """
    wanted = wanted_hours(spec, estimate)
    if price * wanted <= left:
        return wanted
    affordable = left / price
    if alone and working_seconds(affordable) >= estimate and not spec.bench.max_hours:
        return affordable
    return 0


def working_seconds(hours: float) -> float:
    """Return how long a machine with that deadline may work.

    The stop begins before the deadline, since a machine bills until it has ended.
    """
    return hours * 3600 - min(_STOP_SECONDS, hours * 3600 * _STOP_SHARE)


def left_of(budget: float | None, leases: Iterable[Lease]) -> float:
    """Return what is left of the budget. A machine not seen to end counts up to its deadline."""
    if budget is None:
        return math.inf
    return budget - sum(each.share if each.spent is None else each.spent for each in leases)


def guard_for(spec: Spec, hours: float) -> GuardSpec:
    """Return the guard that stops a throwaway machine at its deadline, or when it stands idle."""
    return GuardSpec(
        max_hours=hours,
        idle_minutes=min(spec.guard.idle_minutes or IDLE_MINUTES, IDLE_MINUTES),
        enforce=_choose_enforcer(spec),
        on_failure="destroy",
    )


def _choose_enforcer(spec: Spec) -> Literal["host", "reap"]:
    """Give a machine the account's key only where the stack says so. Some clouds need none."""
    if spec.guard.enforcer != "none":
        return spec.guard.enforcer
    clouds = spec.machine.cloud_rows
    needs_no_key = bool(clouds) and not any(cloud.guard_needs_account_key for cloud in clouds)
    return "host" if needs_no_key else "reap"
