"""Stopping the machine of a launch record that cannot be read, where something else names it.

A rented machine may bear the stack's tag, and the stack file may name a host of the user's own.
"""

from functools import partial

from llamalift.clouds import open_cloud
from llamalift.clouds.protocol import ListedMachine
from llamalift.errors import LlamaliftError
from llamalift.project import records
from llamalift.targets.kinds import guess_own_host
from llamalift.targets.protocol import TAKEN_DOWN, Released
from llamalift.targets.rented.lost_record import find_tagged, list_billing, list_remnants
from llamalift.targets.rented.stop import as_listed, delete_leftovers, stop_machine
from llamalift.values.machine import Machine
from llamalift.workflows.down.result import AccountRegion
from llamalift.workflows.down.stopper import Stopper, launch_of


def stop_lost_machines(stopper: Stopper, *, forget: bool) -> None:
    """Look for each damaged record's machine, stop it, and drop the record.

    A record whose machine is not found is a failure, unless `forget` asks to drop it anyway.
    """
    stack = stopper.stack
    console = stopper.console
    damaged = stack.lost_records()
    if not damaged:
        return
    billing = list_billing()
    # A machine that is known has been dealt with, and may have been spared for its kept folders.
    known = [machine.id for machine in stopper.list_machines()]
    tagged = []
    for cloud, listed in billing:
        machine = find_tagged(stack.project, stack.name, cloud, listed)
        if machine and machine.id not in known:
            tagged.append((machine, listed))
    stopper.require_unprotected([machine for machine, _ in tagged])
    stopper.confirm_erasing([f"{machine.id} on {machine.cloud}" for machine, _ in tagged])
    stopped = [
        (machine.cloud, machine.id)
        for machine, listed in tagged
        if _stop_tagged(stopper, machine, listed)
    ]
    others = [str(listed.id) for cloud, listed in billing if (cloud, listed.id) not in stopped]
    still_billing = (
        f"Billing now, on the clouds that could be asked: {', '.join(others) or 'none'}."
    )
    for record in damaged:
        if len(stopped) >= len(damaged) or _clean_guessed_host(stopper, record):
            if warning := records.try_to(partial(records.forget_damaged, stack.project, record)):
                console.note(warning)
        elif forget and record.file and len(stopped) == len(tagged):
            records.forget_damaged(stack.project, record)
            console.note(f"Forgot {record.place}. {still_billing}")
        else:
            failure = LlamaliftError(
                f"{record} Nothing else names it. {still_billing}",
                remedy="`llamalift down --machine ID` stops a machine, and `scancel` a Slurm job. "
                f"Then drop the record with `llamalift down -s {stack.name} --forget`.",
            )
            stopper.failures.append(failure)


def delete_unrecorded_remnants(stopper: Stopper) -> bool:
    """Delete the stack's remnants that only their tags name. Return whether it has any."""
    stack = stopper.stack
    found = [each for each in list_remnants(stack.project) if each[0].stack == stack.name]
    stopper.require_unprotected([machine for machine, _ in found])
    stopper.confirm_erasing([f"{machine.id} on {machine.cloud}" for machine, _ in found])
    for machine, listed in found:
        _stop_tagged(stopper, machine, listed)
    return bool(found)


def _stop_tagged(stopper: Stopper, machine: Machine, listed: ListedMachine) -> bool:
    """Stop a machine that only its tags name, and return whether it has ended."""
    cloud = open_cloud(machine.cloud, listed.region)
    report = stopper.console.report("machine")
    stopper.accounts.add(AccountRegion(machine.cloud, listed.region))
    with stopper.console.working(), stopper.collecting_failure():
        has_disk = listed.status.alive or listed.status.is_remnant_with_disk
        if has_disk and stopper.file_sets("keep") and not stopper.intent.discard:
            raise LlamaliftError(
                f"The machine {machine.id} was not stopped, since its kept folders cannot be "
                "copied without its launch record.",
                remedy="To stop it without them, add --discard.",
            )
        stop_machine(machine, report, cloud)
        if listed.status.state != "remnant":  # when that stopped, and at what price, is not known
            records.enter_stop(stopper.stack.project, as_listed(machine, listed), TAKEN_DOWN)
        stopper.add_released(machine, Released(machine))
        delete_leftovers(machine, report, cloud)
    return launch_of(machine) in stopper.released


def _clean_guessed_host(stopper: Stopper, record: records.Damaged) -> bool:
    """Clean the host that the stack file names, and return whether the stack's server was there."""
    machine = guess_own_host(stopper.stack.project, record)
    if machine is None:
        return False
    stopper.confirm([machine])
    with stopper.console.working(), stopper.collecting_failure():
        if stopper.copy_kept_folders([machine]):
            report = stopper.console.report("machine")
            stopper.add_released(machine, stopper.target(machine).end(machine, report))
    # The record may be of another host than the stack file names now.
    released = stopper.released.get(launch_of(machine))
    return released is not None and released.outcome == "stopped"
