"""Ending a machine, and knowing that it has ended. None of it needs Pulumi or the stack file."""

import time
from collections.abc import Iterator
from contextlib import suppress

from llamalift.clouds import open_cloud
from llamalift.clouds.protocol import NoAnswer, Refused, Status
from llamalift.errors import BadInput, LlamaliftError
from llamalift.project import records
from llamalift.project.access import agent_on, host_keys, pin_name
from llamalift.project.project import Project
from llamalift.provision.cleanup import clean
from llamalift.provision.host import Unreachable
from llamalift.values.machine import Machine
from llamalift.values.progress import Progress, Report, duration

# For this long after a launch, the cloud may deny that the machine exists.
_LAG = 120


class OtherAccount(BadInput):
    """The key is good, but not of the account that launched the machine."""


def billing_notice(machine: Machine) -> str:
    assert machine.offer is not None
    return (
        f"The machine {machine.id} is still billing, at ${machine.offer.price:.2f} an hour.\n"
        f"Resume with `llamalift up -s {machine.stack}`, or stop it with "
        f"`llamalift down -s {machine.stack}`."
    )


def pauses(limit: float, longest: float = 10) -> Iterator[float]:
    """Waits between polls: none at first, then growing, until `limit` seconds have passed."""
    deadline, pause = time.monotonic() + limit, 0.1
    yield 0
    while (left := deadline - time.monotonic()) > 0:
        yield min(pause, left)
        pause = min(pause * 1.3, longest)


def status_of(machine: Machine) -> Status:
    """`gone` only on a definite answer, from the account that launched it."""
    if machine.id is None:
        return Status("booting", "launch not confirmed")
    cloud = open_cloud(machine.cloud)
    if status := cloud.status(machine.id):
        return status
    # Ended machines stay on record, so "not found" is odd, and takes a second opinion.
    _require_same_account(machine)
    if time.time() - machine.launched_at < _LAG or machine.id in cloud.billing():
        return Status("booting", "not readable yet")
    return Status("gone", "unknown to the cloud")


def release(project: Project, machine: Machine, report: Report) -> str | None:
    """Stop a rented machine, or clean one that is the user's. Returns a warning, if any."""
    warning = None
    if machine.offer and machine.id:
        stop(machine, report)
        host_keys(project).pin(pin_name(machine), None)
    elif machine.offer:
        _settle_launch(project, machine, report)
    else:
        report(Progress(f"removing our files from {machine}"))
        try:
            with agent_on(project, machine, None) as agent:
                warning = clean(agent)
        except Unreachable as error:
            records.save(project, machine.model_copy(update={"abandoned": True}))
            return (
                f"{error}\nOur server and files are still on it. Once it is back, run "
                f"`llamalift down -s {machine.stack}` again."
            )
    # Pulumi's state may name an older machine than the record does.
    recorded = records.find(project, machine.stack, machine.name)
    if recorded and recorded.id == machine.id:
        records.forget(project, machine)
    return warning


def stop(machine: Machine, report: Report) -> None:
    cloud, last = open_cloud(machine.cloud), "no answer"
    for pause in pauses(machine.stop_timeout):
        time.sleep(pause)
        try:
            status = status_of(machine)
            if status.state == "gone":
                return
            last = f"it is {status.detail}"
        except (NoAnswer, Refused) as error:
            status, last = None, str(error)
        report(Progress(f"stopping {machine.id}: {last}"))
        # Asked again each time, since a machine that is still booting may refuse.
        if status is None or status.state != "stopping":
            try:
                cloud.stop(str(machine.id))
            except (NoAnswer, Refused) as error:
                last = str(error)
    raise LlamaliftError(
        f"{machine.cloud} has not confirmed the stop of {machine.id} after "
        f"{duration(machine.stop_timeout)} ({last}), so it may still be billing. Run "
        "`llamalift down` again, or stop it in the cloud's console."
    )


def require_no_new_machine(project: Project, machine: Machine) -> None:
    """Return only if the launch that got no answer has, so far, rented nothing."""
    known = {*machine.others, *(each.id for each in records.load(project))}
    try:
        _require_same_account(machine)
        new = [each for each in open_cloud(machine.cloud).billing() if each not in known]
    except (NoAnswer, Refused) as error:
        raise LlamaliftError(
            f"{error}\nA launch got no answer, so {machine} may be billing. Run "
            f"`llamalift down -s {machine.stack}` once the cloud answers."
        ) from None
    # The cloud keeps no tags, so a new machine could as well be a colleague's.
    if new:
        raise LlamaliftError(
            f"A launch of {machine.offer} got no answer, and the account has since gained "
            f"{', '.join(new)}, which is billing. If it is that launch, stop it with "
            f"`llamalift down --machine {new[0]}`. If it is someone else's, run "
            f"`llamalift down -s {machine.stack} --forget`."
        )


def has_ended(machine: Machine) -> bool:
    """False also when the cloud cannot be asked."""
    with suppress(LlamaliftError):
        return bool(machine.offer) and status_of(machine).state == "gone"
    return False


def _settle_launch(project: Project, machine: Machine, report: Report) -> None:
    for pause in pauses(machine.launched_at + _LAG - time.time()):
        time.sleep(pause)
        report(Progress("looking for a machine from a launch that got no answer"))
        require_no_new_machine(project, machine)


def _require_same_account(machine: Machine) -> None:
    if machine.account not in (None, open_cloud(machine.cloud).account()):
        raise OtherAccount(
            f"{machine} was launched by another {machine.cloud} account than this key's, and may "
            "still be billing. Use that account's key. If you know that it has ended, run "
            f"`llamalift down -s {machine.stack} --forget`."
        )
