"""Getting a server its machine: the one that it has if that still serves, or else a new one."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from llamalift.files import is_locked, locked
from llamalift.plan.plan import Plan
from llamalift.project import records
from llamalift.targets.decide import Action, decide
from llamalift.targets.kinds import target_for, traits_of
from llamalift.targets.polling import poll
from llamalift.targets.protocol import Target
from llamalift.targets.rented.stock import await_stock
from llamalift.targets.values import AcquireRequest
from llamalift.targets.volumes.choice import choose_volume
from llamalift.values.machine import Machine
from llamalift.values.progress import Progress


def acquire(request: AcquireRequest) -> Machine:
    """Return a ready machine for a server of which Pulumi's state has none.

    A launch record may name one all the same, as after a crash. That one is used if it can be.
    """
    with _alone(request):
        return _target(request, request.plan).acquire(request, lambda: _find_kept(request))


def resume(request: AcquireRequest, machine: Machine) -> Machine:
    """Bring the machine that Pulumi's state names in line with the plan."""
    target = _target(request, machine)
    with _alone(request):
        target.mark_wanted(machine)
        return target.make_ready(request, machine)


def _find_kept(request: AcquireRequest) -> Machine | None:
    """Return the recorded machine if it still serves. Otherwise release it."""
    plan = request.plan
    # Where a second launch would cost money, a record that cannot be read is an error.
    strict = traits_of(plan).billed
    recorded = records.find(request.project, request.stack, request.name, strict=strict)
    if recorded is None or recorded.phase == "abandoned":
        return None
    target = _target(request, recorded)
    machine = target.identify(recorded, request.report, request.cancel)
    if machine is None:
        machine = recorded.model_copy(update={"launched_at": 0})
    status = target.status(machine) if machine.id else None
    action = decide(target, machine, status, plan)
    if action not in (Action.CREATE, Action.REPLACE):
        target.mark_wanted(machine)
        return machine
    if action is Action.REPLACE:
        _require_successor(request)
    target.release(machine, request.report, "it was replaced")
    return None


def _require_successor(request: AcquireRequest) -> None:
    """Check that another machine can be had, while the old one is still there."""
    target = _target(request, request.plan)
    rank = partial(target.options, agreed=request.require_agreed())
    volume = choose_volume(
        request.project, request.stack, request.name, request.plan, request.intent
    )
    await_stock(
        partial(volume.list_offers, rank),
        request.plan.timeouts.stock,
        request.report,
        request.cancel,
        wait=request.intent.wait,
    )


def _target(request: AcquireRequest, subject: Machine | Plan) -> Target:
    return target_for(request.project, subject, request.intent, ssh_key=request.private_key)


@contextmanager
def _alone(request: AcquireRequest) -> Iterator[None]:
    """Hold the server's lock, so that two `up`s on this computer cannot both launch."""
    path = records.acquire_lock(request.project, request.stack, request.name)
    for _ in poll(math.inf, 1, request.cancel):
        if not is_locked(path):
            break
        request.report(Progress("waiting for another `up` of this stack"))
    with locked(path):
        yield
