"""From a launch until the machine takes commands, with its guard armed."""

from importlib import import_module

from llamalift.clouds.protocol import CloudRefusal, NoCloudAnswer, OverQuota, Status
from llamalift.debug import log_swallowed, suppress
from llamalift.errors import BadInput, Cancelled, LlamaliftError
from llamalift.project import records
from llamalift.project.keys import public_key
from llamalift.remote.host import Unreachable
from llamalift.targets.access import RemoteTarget
from llamalift.targets.errors import StillBilling, TakenDown
from llamalift.targets.polling import poll
from llamalift.targets.rented.accounts import ask_status, cloud_of, pin_name
from llamalift.targets.rented.guard import arm_guard, guard_digest, restart_clock
from llamalift.targets.rented.launch import make_launch_request, preparation_digest
from llamalift.targets.rented.stop import record_power
from llamalift.targets.values import AcquireRequest
from llamalift.values.clouds import CLOUDS
from llamalift.values.machine import Machine
from llamalift.values.progress import Progress, duration


class FailedToBoot(LlamaliftError):
    """The machine never ran, and has been stopped. Another may do."""


class _NotUpInTime(LlamaliftError):
    """The cloud has not brought the machine up in time."""


class _EndedEarly(LlamaliftError):
    def __init__(self, machine: Machine, status: Status) -> None:
        super().__init__(f"{machine} ended before it was ready ({status.detail}).")


def finish_boot(target: RemoteTarget, request: AcquireRequest, machine: Machine) -> Machine:
    """Return the machine, ready and recorded. On failure it is stopped, or the error says not."""
    plan = request.plan
    if machine.public_key != public_key(request.private_key):
        raise LlamaliftError(
            f"The SSH key that opens {machine} was lost with the state, and the machine is "
            "still billing.",
            remedy=f"Stop it with `llamalift down -s {machine.stack}`, then run `up`.",
        )
    # Until the first login it holds nothing of the user's.
    is_new = machine.host_key is None
    old_limits = machine.limits
    machine = target.with_settings(machine, plan)
    # While it boots, there is time to load what the set-up needs.
    import_module("llamalift.provision.steps")
    try:
        machine = _await_address(request, machine)
        if machine.prepared != (wanted := preparation_digest(machine, plan)):
            cloud_of(machine).prepare(make_launch_request(machine, plan))
            machine = machine.model_copy(update={"prepared": wanted})
        machine = _await_ssh(target, request, machine)
        if machine.armed != guard_digest(machine):
            request.report(Progress("arming the guard"))
            machine = arm_guard(target, machine)
        _await_volume(request, machine)
    except Exception as error:  # a bug in llamalift must not hide the bill either
        # Limits that the host was not told of do not hold.
        limits = machine.limits if is_new else old_limits
        failed = machine.model_copy(update={"ready": False, "limits": limits})
        raise _give_up(target, request, failed, error, is_new=is_new) from None
    return records.save(request.project, machine.model_copy(update={"ready": True}))


def _give_up(
    target: RemoteTarget,
    request: AcquireRequest,
    machine: Machine,
    error: Exception,
    *,
    is_new: bool,
) -> LlamaliftError:
    """Stop the machine unless the next `up` can resume it, and return the error to raise."""
    taken_down = records.history_of(request.project, machine).stopping
    never_came_up = is_new and isinstance(error, _NotUpInTime | OverQuota)
    unbooted = never_came_up or isinstance(error, _EndedEarly)
    unguarded = is_new and machine.limits is not None and not isinstance(error, Cancelled)
    destroy = request.plan.guard.on_failure == "destroy"
    if not (taken_down or unbooted or unguarded or destroy):
        records.try_to_save(request.project, machine)
        return StillBilling(machine, error, target.billing_notice(machine))
    reason = "it failed to boot" if unbooted else "its set-up failed"
    try:
        target.release(machine, request.report, reason, regardless=True)
    except LlamaliftError as failure:
        return StillBilling(machine, f"{error}\n{failure}", target.billing_notice(machine))
    if taken_down:
        return TakenDown(machine)
    if unbooted and isinstance(error, OverQuota):
        return OverQuota(f"{error} It no longer bills.", error.covers)
    if unbooted:
        return FailedToBoot(f"{error} It no longer bills.")
    why = "guard.on_failure is destroy" if destroy else "its guard could not be armed"
    return LlamaliftError(f"{error}\nThe machine {machine.id} was stopped, since {why}.")


def _await_address(request: AcquireRequest, machine: Machine) -> Machine:
    """Wait until the cloud says that the machine runs, starting it if it is switched off."""
    detail = "no answer"
    limit = request.plan.timeouts.boot
    for waited in poll(limit, cancel=request.cancel):
        try:
            status = ask_status(machine)
        except (NoCloudAnswer, CloudRefusal) as error:
            log_swallowed(error)
            detail = str(error)
            request.report(Progress(f"cannot tell whether {machine.id} is up: {detail}"))
            continue
        record_power(request.project, machine, status)
        if status.state == "running":
            return records.save(request.project, _with_address(machine, status))
        if status.ended_by == "quota" and machine.offer:
            raise OverQuota(
                f"The account's quota for disks ended {machine} ({status.detail}).",
                covers=machine.offer.shares_region,
            )
        if not status.alive:
            raise _EndedEarly(machine, status)
        if status.state == "paused":
            # It gets its hours anew, which the host has yet to hear.
            restart_clock(request.project, machine)
            if machine.armed:
                machine = machine.model_copy(update={"armed": "outdated"})
            with suppress(NoCloudAnswer):
                cloud_of(machine).start(str(machine.id))
        detail = status.detail
        request.report(Progress(f"{machine.id} is {detail}, {duration(waited)}"))
    raise _NotUpInTime(f"{machine} is not up after {duration(limit)} ({detail}).")


def _await_volume(request: AcquireRequest, machine: Machine) -> None:
    """Wait until the machine has its volume, which the one before it may be slow to let go of."""
    if not (volume := machine.volume):
        return
    limit = request.plan.timeouts.boot
    for waited in poll(limit, 5, request.cancel):
        with suppress(NoCloudAnswer):
            if cloud_of(machine).attach_volume(volume, str(machine.id)):
                return
        request.report(Progress(f"attaching the volume {volume.id}, {duration(waited)}"))
    raise LlamaliftError(
        f"The volume {volume.id} is not attached after {duration(limit)}.",
        remedy="See in the cloud's console whether it exists and what has it, then run `up` again.",
    )


def _with_address(machine: Machine, status: Status) -> Machine:
    address = status.private_address if machine.private else status.address
    if address is None:
        wanted = "private" if machine.private else "public"
        other = "public" if machine.private else "private"
        raise BadInput(
            f"{machine} has no {wanted} address.", remedy=f"Set machine.address to {other}."
        )
    return machine.model_copy(update={"address": address})


def _await_ssh(target: RemoteTarget, request: AcquireRequest, machine: Machine) -> Machine:
    """Wait until SSH lets llamalift in, and return the machine with its host key."""
    failure = None
    limit = request.plan.timeouts.ssh
    for waited in poll(limit, 1, request.cancel):
        request.report(Progress(f"waiting for SSH on {machine.address}, {duration(waited)}"))
        try:
            return target.log_in(machine)
        except Unreachable as error:
            log_swallowed(error)
            failure = error
        # A new machine may show its image's host key before cloud-init makes its own.
        if not machine.host_key:
            target.host_keys().pin(pin_name(machine), None)
        if records.history_of(request.project, machine).stopping:
            break
    with suppress(NoCloudAnswer, CloudRefusal):
        if not (status := ask_status(machine)).alive:
            raise _EndedEarly(machine, status)
    remedy = ""
    if request.plan.machine.allow_ssh_from and "allow_ssh_from" in CLOUDS[machine.cloud].keys:
        remedy = "Check that allow_ssh_from holds this computer's address."
    raise LlamaliftError(f"No SSH after {duration(limit)}. {failure}", remedy=remedy)
