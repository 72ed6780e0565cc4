"""From a launch until we can run commands on the machine, with its guard armed."""

from contextlib import closing
from importlib import import_module

from llamalift.clouds.protocol import NoAnswer, OverQuota, Refused, Status
from llamalift.debug import suppress
from llamalift.errors import BadInput, Cancelled, LlamaliftError
from llamalift.plan.plan import Plan
from llamalift.project import records
from llamalift.project.keys import public_key
from llamalift.project.project import Project
from llamalift.remote.host import Unreachable
from llamalift.targets.access import ssh_host
from llamalift.targets.polling import ticks
from llamalift.targets.rented.accounts import cloud_of
from llamalift.targets.rented.guard import arm, orders, restart_clock
from llamalift.targets.rented.launch import (
    Request,
    TakenDown,
    order_for,
    preparation,
    with_settings,
)
from llamalift.targets.rented.release import billing_notice, has_ended, release, status_of
from llamalift.values.machine import Machine
from llamalift.values.progress import Progress, Report, duration


class StillBilling(LlamaliftError):
    """A machine was rented and is not ready."""

    def __init__(self, machine: Machine, error: object) -> None:
        super().__init__(f"{error}\n{billing_notice(machine)}")
        self.machine = machine


class FailedToBoot(LlamaliftError):
    """It never ran, and has been stopped. Another may do."""


class _Late(LlamaliftError):
    """The cloud has not brought it up in time."""


class _Ended(LlamaliftError):
    def __init__(self, machine: Machine, status: Status) -> None:
        super().__init__(f"{machine} ended before it was ready ({status.detail}).")


def is_settled(machine: Machine, plan: Plan) -> bool:
    """Whether `make_ready` has nothing to do."""
    if not machine.ready or with_settings(machine, plan) != machine:
        return False
    return (machine.prepared, machine.armed) == (preparation(machine, plan), orders(machine))


def has_moved(machine: Machine, status: Status) -> bool:
    """Whether it is switched off, or was and has come back at another address."""
    address = status.private_address if machine.private else status.address
    return status.state == "paused" or address not in (None, machine.address)


def make_ready(request: Request, machine: Machine) -> Machine:
    project, plan = request.project, request.plan
    if not machine.offer:
        machine = with_settings(machine, plan)
        machine = _log_in(request, machine) if machine.address else machine
        return records.save(project, machine.model_copy(update={"ready": True}))
    if machine.public_key != public_key(request.private_key):
        raise LlamaliftError(
            f"The SSH key that opens {machine} was lost with the state, and the machine is "
            f"still billing. Stop it with `llamalift down -s {machine.stack}`, then run `up`."
        )
    # Until then it holds nothing of the user's.
    new, held = machine.host_key is None, machine.limits
    machine = with_settings(machine, plan)
    # While it boots, there is time to load what the set-up needs.
    import_module("llamalift.provision.steps")
    try:
        machine = _await_address(request, machine)
        if machine.prepared != (wanted := preparation(machine, plan)):
            cloud_of(machine).prepare(order_for(machine, plan))
            machine = machine.model_copy(update={"prepared": wanted})
        machine = _await_ssh(request, machine)
        if machine.armed != orders(machine):
            request.report(Progress("arming the guard"))
            machine = arm(project, machine, request.private_key)
    except Exception as error:  # a bug of ours must not hide the bill either
        # Limits that the host was not told of do not hold.
        failed = machine.model_copy(update={"ready": False, **({} if new else {"limits": held})})
        raise _given_up(request, failed, error, new) from None
    return records.save(project, machine.model_copy(update={"ready": True}))


def after_failure(
    project: Project, machine: Machine, plan: Plan, key: str | None, report: Report
) -> str:
    """Deal with the machine of a failed `up` as the stack says. Returns what to tell the user."""
    if machine.offer and records.history_of(project, machine).stopping and has_ended(machine):
        return str(TakenDown(machine))
    if plan.guard.on_failure != "destroy":
        return billing_notice(machine)
    try:
        reason = "`up` failed, and guard.on_failure is destroy"
        kept = release(project, machine, report, reason, key, regardless=True)
    except LlamaliftError as error:
        return f"{error}\n{billing_notice(machine)}"
    stopped = f"The {machine.noun} {machine.id} was stopped, since guard.on_failure is destroy."
    return f"{kept}\n{stopped}" if kept else stopped


def _given_up(request: Request, machine: Machine, error: Exception, new: bool) -> LlamaliftError:
    project = request.project
    taken_down = records.history_of(project, machine).stopping
    unbooted = isinstance(error, _Ended) or (new and isinstance(error, _Late | OverQuota))
    unguarded = new and machine.limits is not None and not isinstance(error, Cancelled)
    destroy = request.plan.guard.on_failure == "destroy"
    if not (taken_down or unbooted or unguarded or destroy):
        records.try_to_save(project, machine)
        return StillBilling(machine, error)
    reason = "it failed to boot" if unbooted else "its set-up failed"
    try:
        release(project, machine, request.report, reason, request.private_key, regardless=True)
    except LlamaliftError as failure:
        return StillBilling(machine, f"{error}\n{failure}")
    if taken_down:
        return TakenDown(machine)
    if unbooted and isinstance(error, OverQuota):
        return OverQuota(f"{error} It no longer bills.", error.covers)
    if unbooted:
        return FailedToBoot(f"{error} It no longer bills.")
    why = "guard.on_failure is destroy" if destroy else "its guard could not be armed"
    return LlamaliftError(f"{error}\nThe machine {machine.id} was stopped, since {why}.")


def _await_address(request: Request, machine: Machine) -> Machine:
    detail, limit = "no answer", request.plan.timeouts.boot
    for waited in ticks(limit, cancel=request.cancel):
        try:
            status = status_of(machine)
        except (NoAnswer, Refused) as error:
            detail = str(error)
            request.report(Progress(f"cannot tell whether {machine.id} is up: {detail}"))
            continue
        if status.state == "running":
            return records.save(request.project, _addressed(machine, status))
        if status.ended_by == "quota" and machine.offer:
            raise OverQuota(
                f"The account's quota for disks ended {machine} ({status.detail}).",
                covers=machine.offer.shares_region,
            )
        if not status.alive:
            raise _Ended(machine, status)
        if status.state == "paused":
            # It gets its hours anew, which the host has yet to hear.
            restart_clock(request.project, machine)
            machine = machine.model_copy(update={"armed": machine.armed and "outdated"})
            with suppress(NoAnswer):
                cloud_of(machine).start(str(machine.id))
        detail = status.detail
        request.report(Progress(f"{machine.id} is {detail}, {duration(waited)}"))
    raise _Late(f"{machine} is not up after {duration(limit)} ({detail}).")


def _addressed(machine: Machine, status: Status) -> Machine:
    address = status.private_address if machine.private else status.address
    if address is None:
        kind, other = ("private", "public") if machine.private else ("public", "private")
        raise BadInput(f"{machine} has no {kind} address. Set machine.address to {other}.")
    return machine.model_copy(update={"address": address})


def _await_ssh(request: Request, machine: Machine) -> Machine:
    failure, limit = None, request.plan.timeouts.ssh
    for waited in ticks(limit, 1, request.cancel):
        request.report(Progress(f"waiting for SSH on {machine.address}, {duration(waited)}"))
        try:
            return _log_in(request, machine)
        except Unreachable as error:
            failure = error
        if records.history_of(request.project, machine).stopping:
            break
    with suppress(NoAnswer, Refused):
        if not (status := status_of(machine)).alive:
            raise _Ended(machine, status)
    closed = machine.cloud == "aws" and request.plan.machine.allow_ssh_from
    hint = " Check that allow_ssh_from holds this computer's address." if closed else ""
    raise LlamaliftError(f"No SSH after {duration(limit)}. {failure}{hint}")


def _log_in(request: Request, machine: Machine) -> Machine:
    with closing(ssh_host(request.project, machine, request.private_key)) as host:
        try:
            host.connection()
        except Unreachable:
            # A new machine may show its image's host key before cloud-init makes its own.
            if machine.offer and not machine.host_key:
                host.keys.pin(host.route[-1].pin, None)
            raise
    return machine.model_copy(update={"host_key": host.keys.pinned(host.route[-1].pin)})
