"""`down --machine ID`, which needs only the cloud's key."""

from typing import NamedTuple

from llamalift.clouds import open_cloud
from llamalift.clouds.protocol import STACK_TAG, ListedMachine
from llamalift.debug import suppress
from llamalift.errors import BadInput, LlamaliftError
from llamalift.infra.driver.backend import own_stacks_in_use, shared_backend
from llamalift.infra.driver.ended import tell_pulumi
from llamalift.project import records
from llamalift.project.project import Abandoned, Project, all_projects
from llamalift.targets.kinds import target_for, traits_of
from llamalift.targets.protocol import TAKEN_DOWN, Released
from llamalift.targets.rented.stop import delete_leftovers, stop_machine
from llamalift.values.clouds import CLOUDS, likely_cloud
from llamalift.values.console import Console
from llamalift.values.intent import Intent
from llamalift.values.machine import Machine
from llamalift.workflows.down.result import (
    AccountRegion,
    DownResult,
    StopOutcome,
    Tell,
    list_still_billing,
)
from llamalift.workflows.stack import Stack


class _KnownMachine(NamedTuple):
    """A machine that one of this computer's projects has heard of."""

    project: Project
    machine: Machine


def down_by_id(
    machine_id: str, intent: Intent, console: Console, tell: Tell, *, unprotect: bool
) -> DownResult:
    """Stop one machine, Slurm job or server, whether or not any project has heard of it."""
    machine_id = machine_id.strip()
    if not machine_id:
        raise BadInput(
            "--machine is empty.", remedy="Give a machine's id; `llamalift reap` lists them."
        )
    known = _search_projects(machine_id)
    if known and known.machine.protect and not unprotect:
        raise BadInput(
            f"{known.machine} is protected, so it was not stopped.",
            remedy="To go on, add --unprotect.",
        )
    if known and not traits_of(known.machine).billed:
        return _stop_unbilled(known, intent, console, tell)

    with console.working():
        cloud, listed = _search_clouds(machine_id, known.machine if known else None)
    if listed and not intent.yes:
        console.confirm(f"Stop {machine_id} on {cloud}? That erases its disk.")
    label = listed.tags.get(STACK_TAG, "") if listed else ""
    machine = Machine(stack="", name="", label=label, cloud=cloud, id=machine_id)
    account = AccountRegion(cloud, listed.region if listed else None)
    if known:
        _release(known, intent, console)
    elif listed:
        _stop_unknown(machine, account, console)

    done = f"Stopped {machine_id}" if listed else f"{machine_id} was stopped already"
    outcome = StopOutcome(machine, f"{done}; {cloud} confirms that it has ended.", is_stopped=True)
    tell(outcome.summary)
    return DownResult(None, [outcome], list_still_billing([account]))


def _search_projects(machine_id: str) -> _KnownMachine | None:
    """Look for the machine in every project's records, and then in Pulumi's states."""
    recorded = {project: records.load(project) for project in all_projects()}
    for project, machines in recorded.items():
        for machine in machines:
            if machine.id == machine_id:
                return _KnownMachine(project, machine)
    # Pulumi takes a second for each stack, so it is asked only where a record may be missing.
    stacks = [
        Stack(project, name)
        for project, machines in recorded.items()
        if not isinstance(project, Abandoned)
        for name in own_stacks_in_use(project)
        if records.damaged(project, name) or all(each.stack != name for each in machines)
    ]
    with suppress(BadInput, OSError):
        if shared_backend():
            here = Project.find()
            stacks += [Stack(here, name) for name in here.stacks()]
    for stack in stacks:
        for machine in stack.state().machines.values():
            if machine.id == machine_id:
                return _KnownMachine(stack.project, machine)
    return None


def _search_clouds(machine_id: str, record: Machine | None) -> tuple[str, ListedMachine | None]:
    """Return the machine's cloud and, unless it has ended, its entry in that cloud's list."""
    names = _list_clouds_to_ask(record.cloud if record else likely_cloud(machine_id).name)
    billing: list[str] = []
    for name in names:
        cloud = open_cloud(name, record.region if record else None)
        listed = {each.id: each for each in cloud.billing()}
        if machine_id in listed:
            return name, listed[machine_id]
        if status := cloud.status(machine_id):
            return name, None if status.state == "gone" else ListedMachine(machine_id, status)
        billing += listed
    raise BadInput(
        f"This {' or '.join(names)} account has no machine {machine_id}. Billing now: "
        f"{', '.join(billing) or 'none'}."
    )


def _list_clouds_to_ask(likely: str) -> list[str]:
    """Return the likely cloud, and the others that have a key and can be listed in one call."""
    others = [
        name
        for name, cloud in CLOUDS.items()
        if name != likely and not cloud.regional and open_cloud(name).has_key()
    ]
    if others and not open_cloud(likely).has_key():
        return others
    return [likely, *others]


def _stop_unbilled(
    known: _KnownMachine, intent: Intent, console: Console, tell: Tell
) -> DownResult:
    """Stop a Slurm job, or a server on a host of the user's own. Neither erases a disk."""
    released = _release(known, intent, console)
    summary = target_for(known.project, known.machine, intent).describe_released(released)
    if released.outcome == "unreachable":
        raise LlamaliftError(summary)
    tell(summary)
    return DownResult(None, [StopOutcome(known.machine, summary, is_stopped=True)])


def _release(known: _KnownMachine, intent: Intent, console: Console) -> Released:
    """Copy a known machine's kept folders, stop it, and take it out of Pulumi's state."""
    project, machine = known
    report = console.report("machine")
    with console.working():
        if kept := target_for(project, machine, intent).copy_kept(machine, report):
            console.note(kept)
        discarding = intent.having(discard=True)  # the folders are safe now
        released = target_for(project, machine, discarding).release(machine, report)
        released.warn(tell_pulumi(project, machine.stack, [str(machine.id)]))
    for warning in released.warnings:
        console.note(warning)
    return released


def _stop_unknown(machine: Machine, account: AccountRegion, console: Console) -> None:
    """Stop a machine that only the cloud names. If it bears a stack's tag, clear up after it."""
    cloud = open_cloud(account.cloud, account.region)
    report = console.report("machine")
    with console.working():
        stop_machine(machine, report, cloud)
        _enter_stop(machine)
        if machine.label:
            delete_leftovers(machine, report, cloud)


def _enter_stop(machine: Machine) -> None:
    """Enter the stop in the ledger of the project that launched the machine, if one here did."""
    for project in all_projects():
        with suppress(LlamaliftError, OSError):
            if any(each.machine.id == machine.id for each in records.all_histories(project)):
                records.enter_stop(project, machine, TAKEN_DOWN)
