"""Stopping a rented machine, seeing that it has ended, and writing down why."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from llamalift.clouds.protocol import Cloud, CloudRefusal, ListedMachine, NoCloudAnswer, Status
from llamalift.debug import log_swallowed
from llamalift.errors import LlamaliftError
from llamalift.project import records
from llamalift.project.project import Project
from llamalift.targets.access import RemoteTarget
from llamalift.targets.polling import poll
from llamalift.targets.rented.accounts import (
    NOT_READABLE_YET,
    ask_status,
    cloud_of,
    pin_name,
    require_same_account,
)
from llamalift.targets.rented.container import is_past_launch_deadline
from llamalift.targets.rented.lost_launch import is_tagged_as
from llamalift.targets.values import Released
from llamalift.values.machine import History, Machine
from llamalift.values.progress import Progress, Report, duration

# How many times `timeouts.stop` a cloud that is slow to end a machine gets. EC2's GPU instances
# often take over five minutes to shut down, during which they do not bill.
_SLOW_END = 4


def end_launch(target: RemoteTarget, machine: Machine, report: Report, reason: str) -> Released:
    """Stop all that the stack's latest launch has left, however far that launch had come."""
    project = target.project
    released = Released(machine)
    before = records.history_of(project, machine)
    reason = before.reason or reason

    def mark_stopping(**changes: Any) -> None:
        def write() -> None:
            records.update_history(project, machine, stopping=True, reason=reason, **changes)

        released.warn(records.try_to(write))

    if machine.launched_at:
        # An `up` that is waiting for this machine must not go on to the next offer.
        mark_stopping()
    machine = target.identify(machine, report) or machine
    released.machine = machine
    if machine.id:
        note_power = partial(record_power, project, machine)
        found_ended = stop_machine(machine, report, on_status=note_power)
        if found_ended:
            released.warn(records.try_to(lambda: record_end(project, machine, found_ended, before)))
        elif before.ended_at is None:
            mark_stopping(ended_at=time.time())
        target.host_keys().pin(pin_name(machine), None)
        stop_twins(project, machine, report, spared=None)
    elif not machine.launched_at:
        require_same_account(machine)
    delete_leftovers(machine, report)
    return released


def stop_machine(
    machine: Machine,
    report: Report,
    cloud: Cloud | None = None,
    on_status: Callable[[Status], None] = lambda status: None,
) -> Status | None:
    """Ask for the stop until the cloud confirms it. Return its status if it had ended unasked.

    Pass `cloud` for a machine that has no offer to name its region.
    """
    cloud = cloud or cloud_of(machine)
    last = "no answer"
    has_asked = False
    ended_unasked = None
    limit = machine.stop_timeout
    for waited in poll(_SLOW_END * machine.stop_timeout):
        try:
            status = ask_status(machine, cloud)
            on_status(status)
            if status.state in ("gone", "remnant") and not has_asked:
                ended_unasked = status
            if status.state == "gone":
                return ended_unasked
            last = f"it is {status.detail}"
        except (NoCloudAnswer, CloudRefusal) as error:
            log_swallowed(error)
            status = None
            last = str(error)
        report(Progress(f"stopping {machine.id}: {last}"))
        if status and status.state == "stopping":
            # It has been seen, so from here on "not found" is no lag.
            machine = machine.model_copy(update={"lag": 0})
            if cloud.info.slow_to_end:
                limit = _SLOW_END * machine.stop_timeout
        else:
            # Asked again each time, since a machine that is still booting may refuse.
            has_asked = True
            try:
                cloud.stop(str(machine.id))
                if cloud.info.rents_containers and status not in (None, NOT_READABLE_YET):
                    # A deleted container leaves no record. This key has seen it, so from here on
                    # "not found" is neither lag nor another account's answer.
                    machine = machine.model_copy(update={"lag": 0, "account": None})
            except (NoCloudAnswer, CloudRefusal) as error:
                log_swallowed(error)
                last = str(error)
        if waited >= limit:
            break
    raise LlamaliftError(
        f"{machine.cloud} has not confirmed the stop of {machine.id} after "
        f"{duration(limit)} ({last}), so it may still be billing.",
        remedy="Run `llamalift down` again, or stop it in the cloud's console.",
    )


def stop_twins(project: Project, machine: Machine, report: Report, spared: str | None) -> None:
    """Stop each machine that bears the same tag, but for the one whose id is `spared`.

    A launch that was given up for lost may show later than the cloud's lag allows.
    """
    cloud = cloud_of(machine)
    if not cloud.info.has_tags:
        return
    for listed in cloud.billing():
        if is_tagged_as(listed, machine) and listed.id != spared:
            stop_machine(machine.model_copy(update={"id": listed.id}), report)
            records.enter_stop(project, as_listed(machine, listed), "it was a second machine")


def as_listed(machine: Machine, listed: ListedMachine) -> Machine:
    """Return the machine with the id, the launch time and the price that its cloud's list gives."""
    offer = listed.offer or machine.offer
    if offer and listed.price:
        offer = offer.model_copy(update={"price": listed.price})
    launched_at = listed.launched_at or machine.launched_at
    return machine.model_copy(update={"id": listed.id, "offer": offer, "launched_at": launched_at})


def delete_leftovers(machine: Machine, report: Report, cloud: Cloud | None = None) -> None:
    """Delete what was made for the machine's launch. A cloud may hold on to it for a while."""
    cloud = cloud or cloud_of(machine)
    last = None
    for _ in poll(machine.stop_timeout):
        try:
            return cloud.delete_prepared(machine.label)
        except (NoCloudAnswer, CloudRefusal) as error:
            log_swallowed(error)
            last = error
            report(Progress("deleting its security group and key pair"))
    raise LlamaliftError(
        f"No machine is left, but its security group or key pair is. {last}",
        remedy=f"Run `llamalift down -s {machine.stack}` again.",
    )


def record_end(project: Project, machine: Machine, status: Status, history: History) -> None:
    """Write when and why a machine ended that was found gone, unless its history tells already."""
    if history.ended_at is not None:
        return
    now = time.time()
    end = machine.deadline(history)
    stops_itself = machine.limits is not None and machine.limits.enforce == "host"
    overdue = stops_itself and end is not None and now >= end
    reason = history.reason
    if not history.stopping:
        reason = _guess_reason(machine, status, overdue=overdue)
    ended_at = end if overdue and status.ended_by and not history.outlived else now
    records.update_history(project, machine, ended_at=ended_at, exact=False, reason=reason)


def record_power(project: Project, machine: Machine, status: Status) -> None:
    """Write that a machine was switched off or on, or runs past its deadline, if that is news."""
    history = records.history_of(project, machine)
    is_late = status.state == "running" and time.time() > (machine.deadline(history) or math.inf)
    if is_late and not history.outlived:
        records.try_to(partial(records.update_history, project, machine, outlived=True))
    if status.state == "running" and history.ended_at and not history.stopping:
        # A remnant that was outbid runs again when its bid wins, and any may be started by hand.
        revive = partial(records.update_history, ended_at=None, exact=True, reason=None)
        records.try_to(partial(revive, project, machine))
    pauses = list(history.pauses)
    last_change = (pauses[-1][1] or pauses[-1][0]) if pauses else 0
    moment = status.since if status.since and status.since >= last_change else time.time()
    if status.state == "paused" and not history.is_paused:
        pauses.append((moment, None))
    elif status.state in ("booting", "running") and history.is_paused:
        pauses[-1] = (pauses[-1][0], moment)
    else:
        return
    records.try_to(partial(records.update_history, project, machine, pauses=tuple(pauses)))


def _guess_reason(machine: Machine, status: Status, *, overdue: bool) -> str:
    """Work out why it ended. The guard's own word went with the disk, unless the cloud has it."""
    if status.ended_by not in (None, "host", "quota"):
        return f"the guard stopped it: {status.ended_by}"
    limits = machine.limits
    reached = []
    if limits and limits.enforce == "host":
        if overdue:
            reached.append(f"it reached max_hours ({limits.max_hours:g})")
        elif is_past_launch_deadline(machine):
            reached.append("a restart emptied its disk, and with that its extension")
        if limits.idle_minutes:
            reached.append(f"it was idle for {duration(limits.idle_minutes * 60)}")
    causes = ", or ".join(reached)
    if status.ended_by == "host":
        return f"the guard stopped it: {causes}" if causes else "it was powered off"
    said = f"{machine.cloud} says it is {status.detail}"
    # Where the cloud names a cause, or would name the host, it was not the guard.
    if causes and status.detail in ("terminated", "stopping", "exited", "unknown to the cloud"):
        return f"{said}; probably the guard stopped it: {causes}"
    return f"it was stopped from outside; {said}"
