"""From a launch until the machine takes commands, with its guard armed."""

import socket
import time
from contextlib import nullcontext
from importlib import import_module

from llamalift.clouds.protocol import CloudRefusal, NoCloudAnswer, OverQuota, Status
from llamalift.debug import log_swallowed, suppress
from llamalift.errors import BadInput, Cancelled, LlamaliftError
from llamalift.project import records
from llamalift.project.keys import public_key
from llamalift.remote.agent import zipapp
from llamalift.remote.host import Unreachable
from llamalift.targets.access import RemoteTarget, require_address
from llamalift.targets.bad_hosts.memory import GivenBack, remember
from llamalift.targets.bad_hosts.verdicts import BadHost, TooDear
from llamalift.targets.errors import StillBilling, TakenDown
from llamalift.targets.polling import poll
from llamalift.targets.rented import container
from llamalift.targets.rented.accounts import ask_status, cloud_of, pin_name
from llamalift.targets.rented.guard import arm_guard, guard_digest, restart_clock
from llamalift.targets.rented.launch import make_launch_request, preparation_digest
from llamalift.targets.rented.siblings import siblings_of
from llamalift.targets.rented.stock import with_real_price, with_real_region
from llamalift.targets.rented.stop import record_power
from llamalift.targets.values import AcquireRequest
from llamalift.values.clouds import CLOUDS
from llamalift.values.machine import Address, Machine, Volume
from llamalift.values.progress import Progress, duration

# How often the cloud is asked about a container whose SSH does not answer.
_FAULT_SECONDS = 15
# A port that is not open yet is tried this often, for this long at a time.
_PORT_PAUSE = 0.05
_PORT_SECONDS = 2


class FailedToBoot(LlamaliftError):
    """The machine never ran, or proved bad on arrival, and has been stopped. Another may do."""

    def __init__(self, message: str, given_back: GivenBack | None = None) -> None:
        super().__init__(message)
        self.given_back = given_back
        """Set if its host is to blame."""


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
    # While it boots, there is time to load what the set-up needs, and to pack the agent.
    from llamalift.targets.bad_hosts.arrival import checking_arrival

    import_module("llamalift.provision.steps")
    import_module("llamalift.remote.ssh")
    zipapp()
    try:
        machine = _await_address(request, machine)
        if machine.prepared != (wanted := preparation_digest(machine, plan)):
            cloud_of(machine).prepare(make_launch_request(machine, plan))
            machine = machine.model_copy(update={"prepared": wanted})
        # An attachment takes seconds, which pass while SSH comes up.
        has_volume = _attach_volume(machine)
        with target.keeping_login():
            machine = _await_ssh(target, request, machine)
            with checking_arrival(target, request, machine) if is_new else nullcontext():
                if machine.armed != guard_digest(machine):
                    request.report(Progress("arming the guard"))
                    machine = arm_guard(target, machine)
                if machine.limits != old_limits and container.is_container(machine):
                    request.warn(f"warning: {container.warn_of_launch_limits(machine)}")
        if machine.volume and not has_volume:
            _await_volume(request, machine, machine.volume)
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
    unbooted = never_came_up or isinstance(error, _EndedEarly | BadHost)
    unguarded = is_new and machine.limits is not None and not isinstance(error, Cancelled)
    destroy = request.plan.guard.on_failure == "destroy"
    if not (taken_down or unbooted or unguarded or destroy):
        records.try_to_save(request.project, machine)
        return StillBilling(machine, error, target.notice_in_failure(machine))
    reason = "it failed to boot" if unbooted else "its set-up failed"
    if isinstance(error, BadHost):
        reason = f"it was given back, since {error}"
        # A last copy of its kept folders, which are empty, would only take time.
        machine = machine.model_copy(update={"keep": ()})
    given_back = _blame_host(machine, error) if unbooted and not taken_down else None
    if isinstance(error, TooDear):
        machine = machine.model_copy(update={"offer": error.billed})
        records.try_to_save(request.project, machine)
    try:
        target.release(machine, request.report, reason, regardless=True)
    except LlamaliftError as failure:
        return StillBilling(machine, f"{error}\n{failure}", target.billing_notice(machine))
    if taken_down:
        return TakenDown(machine)
    if unbooted and isinstance(error, OverQuota):
        return OverQuota(f"{error} It no longer bills.", error.covers)
    if isinstance(error, BadHost):
        message = f"{machine} was given back, since {error}. It no longer bills."
        return FailedToBoot(message, given_back)
    if unbooted:
        return FailedToBoot(f"{error} It no longer bills.", given_back)
    why = "guard.on_failure is destroy" if destroy else "its guard could not be armed"
    return LlamaliftError(f"{error}\nThe machine {machine.id} was stopped, since {why}.")


def _blame_host(machine: Machine, error: Exception) -> GivenBack | None:
    """Remember the host of a machine that never became ready, if it is to blame."""
    offer = machine.offer
    if offer is None or machine.id is None:
        return None
    if isinstance(error, BadHost):
        entry = GivenBack(
            offer=offer, reason=str(error), at=time.time(), gpus=error.gpus, is_slow=error.is_slow
        )
    elif isinstance(error, _NotUpInTime):
        entry = GivenBack(offer=offer, reason="it was not up in time", at=time.time())
    elif isinstance(error, _EndedEarly) and offer.host_id and not machine.host_key:
        entry = GivenBack(offer=offer, reason="it ended before it was ready", at=time.time())
    else:
        return None
    remember(entry)
    return entry


def _may_give_back(machine: Machine) -> bool:
    return not (machine.host_key or machine.protect)


def _require_no_fault(machine: Machine, status: Status) -> None:
    if status.fault and _may_give_back(machine):
        raise BadHost(status.fault)


def _await_address(request: AcquireRequest, machine: Machine) -> Machine:
    """Wait until the cloud says that the machine runs, starting it if it is switched off."""
    detail = "no answer"
    limit = request.plan.timeouts.boot
    pause = siblings_of(request.project, request.stack, request.name).boot_pause
    for waited in poll(limit, pause, request.cancel):
        try:
            status = ask_status(machine)
        except (NoCloudAnswer, CloudRefusal) as error:
            log_swallowed(error)
            detail = str(error)
            request.report(Progress(f"cannot tell whether {machine.id} is up: {detail}"))
            continue
        record_power(request.project, machine, status)
        _require_no_fault(machine, status)
        actual = with_real_region(request, with_real_price(request, machine, status), status)
        if status.state == "running":
            return records.save(request.project, _with_address(actual, status))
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


def _attach_volume(machine: Machine) -> bool:
    """Ask the cloud to attach the machine's volume, if it has one. Return whether that is done."""
    if machine.volume:
        with suppress(NoCloudAnswer):
            return cloud_of(machine).attach_volume(machine.volume, str(machine.id))
    return False


def _await_volume(request: AcquireRequest, machine: Machine, volume: Volume) -> None:
    """Wait until the machine has its volume, which the one before it may be slow to let go of."""
    limit = request.plan.timeouts.boot
    for waited in poll(limit, 5, request.cancel):
        if _attach_volume(machine):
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
    is_container = container.is_container(machine)
    asked_at = 0.0
    is_open = False
    for waited in poll(limit, 1, request.cancel):
        request.report(Progress(f"waiting for SSH on {machine.address}, {duration(waited)}"))
        is_open = is_open or _await_port(request, require_address(machine), limit - waited)
        # The last try also words the failure.
        if is_open or waited >= limit:
            try:
                return container.log_in(target, request, machine)
            except Unreachable as error:
                log_swallowed(error)
                failure = error
        # A new machine may show its image's host key before cloud-init makes its own.
        if not machine.host_key:
            target.host_keys().pin(pin_name(machine), None)
        if records.history_of(request.project, machine).stopping:
            break
        if is_container and waited - asked_at >= _FAULT_SECONDS:
            asked_at = waited
            # A restart moves it to another port.
            address = _require_coming_up(machine) or machine.address
            machine = machine.model_copy(update={"address": address})
    _require_coming_up(machine)
    # On a VM the cause is more likely to be this computer's network, or the stack's firewall.
    if is_container and _may_give_back(machine):
        raise BadHost(f"its SSH did not answer in {duration(limit)} at {machine.address}")
    remedy = ""
    if request.plan.machine.allow_ssh_from and "allow_ssh_from" in CLOUDS[machine.cloud].keys:
        remedy = "Check that allow_ssh_from holds this computer's address."
    raise LlamaliftError(f"No SSH after {duration(limit)}. {failure}", remedy=remedy)


def _await_port(request: AcquireRequest, address: Address, limit: float) -> bool:
    """Return whether SSH's port opens soon.

    Unlike a login, this can be tried often, and does not wait long for a host that is silent.
    """
    port = (address.host, address.port or 22)
    for _ in poll(min(limit, _PORT_SECONDS), _PORT_PAUSE, request.cancel, first=_PORT_PAUSE):
        with suppress(OSError), socket.create_connection(port, _PORT_SECONDS):
            return True
    return False


def _require_coming_up(machine: Machine) -> Address | None:
    """Raise if the cloud says that waiting for SSH is of no use. Return the address it gives."""
    with suppress(NoCloudAnswer, CloudRefusal):
        status = ask_status(machine)
        _require_no_fault(machine, status)
        if not status.alive:
            raise _EndedEarly(machine, status)
        return status.address
    return None
