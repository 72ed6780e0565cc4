"""Ending a machine, and knowing that it has ended. None of it needs Pulumi or the stack file."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from llamalift.clouds.protocol import Cloud, NoAnswer, Refused, Status
from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.project import records
from llamalift.project.logins import known_key
from llamalift.project.project import Project
from llamalift.provision.cleanup import clean_host
from llamalift.remote.host import Unreachable
from llamalift.targets.access import agent_on, host_keys, pin_name
from llamalift.targets.final_copy import NotKept, last_copy
from llamalift.targets.polling import ticks
from llamalift.targets.rented.accounts import cloud_of, require_same_account
from llamalift.targets.rented.guard import note_ending
from llamalift.targets.rented.lost_launch import Search, is_tagged_as
from llamalift.targets.slurm.cancel import cancel_job
from llamalift.targets.slurm.session import job_status
from llamalift.values.machine import Machine
from llamalift.values.progress import Progress, Report, duration

# EC2's GPU instances often take over five minutes to shut down, during which they do not bill.
_SLOW_END = 4


@dataclass
class Ending:
    """What came of ending a machine."""

    machine: Machine
    """With its id, if an unanswered launch was found meanwhile."""
    outcome: Literal["stopped", "not found", "unreachable"] = "stopped"
    """Only a host of the user's own can have nothing of the stack's, or be out of reach."""
    warnings: list[str] = field(default_factory=list)

    def warn(self, warning: str | None) -> None:
        """Keep a warning for the user, once."""
        if warning and warning not in self.warnings:
            self.warnings.append(warning)

    def try_to(self, write: Callable[[], object]) -> None:
        """Make a change to the records. If the disk refuses it, that is a warning."""
        self.warn(records.try_to(write))


def billing_notice(machine: Machine) -> str:
    state = f"Job {machine.id} is still in the queue or running, on your account."
    if machine.offer:
        state = f"The machine {machine.id} is still billing, at ${machine.offer.price:.2f} an hour."
    return (
        f"{state}\nResume with `llamalift up -s {machine.stack}`, or stop it with "
        f"`llamalift down -s {machine.stack}`."
    )


def status_of(machine: Machine, cloud: Cloud | None = None) -> Status:
    """`gone` only on a definite answer, from the account that launched it."""
    if machine.job:
        return job_status(machine)
    if machine.id is None:
        return Status("booting", "launch not confirmed")
    cloud = cloud or cloud_of(machine)
    if status := cloud.status(machine.id):
        return status
    # A new machine may not be readable yet, so "not found" takes a second opinion.
    require_same_account(machine)
    for listed in cloud.billing():
        if listed.id == machine.id:
            return listed.status
    if time.time() - machine.launched_at < machine.lag:
        return Status("booting", "not readable yet")
    return Status("gone", "unknown to the cloud")


def has_ended(machine: Machine) -> bool:
    """False also when the cloud cannot be asked."""
    with suppress(LlamaliftError):
        return machine.metered and status_of(machine).state == "gone"
    return False


def release(
    project: Project,
    machine: Machine,
    report: Report,
    reason: str = "it was taken down",
    private_key: str | None = None,
    regardless: bool = False,
) -> str | None:
    """Stop a rented machine, or clean one that is the user's. Returns what to tell them, if any.

    Its kept folders are copied first. If that fails, it is stopped only `regardless`.
    """
    try:
        kept = last_copy(project, machine, private_key, has_ended, report)
    except NotKept as error:
        if not regardless:
            raise
        kept, reason = error.cause, f"{reason} ({error.cause})"
    ending = end_machine(project, machine, report, reason, private_key)
    return "\n".join(filter(None, (kept, *ending.warnings))) or None


def end_machine(
    project: Project, machine: Machine, report: Report, reason: str, private_key: str | None
) -> Ending:
    """Do as `release` does, but copy nothing. It depends on no write to this computer's disk."""
    ending, recorded = Ending(machine), records.find(project, machine.stack, machine.name)
    # Pulumi's state may name an older machine than the record does.
    latest = recorded is None or records.is_same(recorded, machine)
    if machine.job:
        ending.warn(cancel_job(machine, report, whole_stack=latest).warning)
    elif machine.offer and latest:
        _end(project, ending, report, reason, private_key)
    elif machine.offer:
        stop(machine, report)
    else:
        ending = clean_own_host(project, machine, report)
    if ending.outcome == "unreachable":
        ending.warn(records.try_to_save(project, machine.model_copy(update={"abandoned": True})))
    elif latest:
        ending.try_to(partial(records.forget, project, machine))
    return ending


def clean_own_host(project: Project, machine: Machine, report: Report) -> Ending:
    """End the server on a `local` or `ssh` host and remove its files. The records stay."""
    ending = Ending(machine)
    report(Progress(f"removing llamalift's files from {machine}"))
    try:
        with agent_on(project, machine, None) as agent:
            cleaned = clean_host(agent, anywhere=True)
    except Unreachable as error:
        ending.outcome = "unreachable"
        ending.warn(
            f"{error}\nThe server and llamalift's files are still on it. Once it is back, run "
            f"`llamalift down -s {machine.stack}` again."
        )
        return ending
    ending.outcome = "stopped" if cleaned.found else "not found"
    ending.warn(cleaned.warning)
    return ending


def stop(machine: Machine, report: Report, cloud: Cloud | None = None) -> Status | None:
    """Returns how it had ended, if that was not our doing."""
    cloud, last, asked = cloud or cloud_of(machine), "no answer", False
    limit = machine.stop_timeout
    for waited in ticks(_SLOW_END * limit):
        try:
            status = status_of(machine, cloud)
            if status.state == "gone":
                return None if asked else status
            last = f"it is {status.detail}"
        except (NoAnswer, Refused) as error:
            status, last = None, str(error)
        report(Progress(f"stopping {machine.id}: {last}"))
        if status and status.state == "stopping":
            # It has been seen, so from here on "not found" is no lag.
            machine = machine.model_copy(update={"lag": 0})
            limit = machine.stop_timeout * (_SLOW_END if machine.cloud == "aws" else 1)
        else:
            # Asked again each time, since a machine that is still booting may refuse.
            try:
                asked = True
                cloud.stop(str(machine.id))
            except (NoAnswer, Refused) as error:
                last = str(error)
        if waited >= limit:
            break
    raise LlamaliftError(
        f"{machine.cloud} has not confirmed the stop of {machine.id} after "
        f"{duration(limit)} ({last}), so it may still be billing. Run "
        "`llamalift down` again, or stop it in the cloud's console."
    )


def tidy(machine: Machine, report: Report, cloud: Cloud | None = None) -> None:
    """Delete what was made for the machine's launch. A cloud may hold on to it for a while."""
    cloud, last = cloud or cloud_of(machine), None
    for _ in ticks(machine.stop_timeout):
        try:
            return cloud.tidy(machine.label)
        except (NoAnswer, Refused) as error:
            last = error
            report(Progress("deleting its security group and key pair"))
    raise LlamaliftError(
        f"No machine is left, but its security group or key pair is. {last} Run "
        f"`llamalift down -s {machine.stack}` again."
    )


def _end(project: Project, ending: Ending, report: Report, reason: str, key: str | None) -> None:
    machine = ending.machine
    before = records.history_of(project, machine)
    reason = before.reason or reason

    def note(**changes: Any) -> None:
        write = partial(
            records.update_history, project, machine, stopping=True, reason=reason, **changes
        )
        ending.try_to(write)

    if machine.launched_at:
        # An `up` that is waiting for this machine must not go on to the next offer.
        note()
    if machine.unanswered:
        search = Search(project, machine, key or known_key(project, machine), report)
        ending.machine = machine = search.adopt() or machine
    if machine.id:
        found = stop(machine, report)
        if found and not before.stopping:
            ending.try_to(partial(note_ending, project, machine, found, before))
        elif before.ended_at is None:
            note(ended_at=time.time())
        host_keys(project).pin(pin_name(machine), None)
        stop_twins(machine, report, spared=None)
    elif not machine.unanswered:
        require_same_account(machine)
    tidy(machine, report)


def stop_twins(machine: Machine, report: Report, spared: str | None) -> None:
    """A launch that was given up for lost may show later than the cloud's lag allows."""
    cloud = cloud_of(machine)
    for listed in cloud.billing() if cloud.has_tags else ():
        if is_tagged_as(listed, machine) and listed.id != spared:
            stop(machine.model_copy(update={"id": listed.id}), report)
