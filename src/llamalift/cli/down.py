"""`down`. It needs neither the stack file nor a live host, and can do without Pulumi."""

import os
from contextlib import suppress

from llamalift.cli.billing import show_the_rest, warn_of_orphans
from llamalift.cli.output import Output
from llamalift.errors import BadInput, LlamaliftError, suggest
from llamalift.infra.backend import shared_backend
from llamalift.infra.state import StackState
from llamalift.infra.workspace import Workspace
from llamalift.project import records
from llamalift.project.accounts import OtherAccount
from llamalift.project.leaving import DISCARD_VARIABLE, last_copy
from llamalift.project.project import Project
from llamalift.project.release import has_ended, release, status_of
from llamalift.project.tunnel import Tunnel
from llamalift.provision.host import Unreachable
from llamalift.spec.load import load_spec
from llamalift.values.machine import Machine


def take_down(
    output: Output,
    project: Project,
    stack: str | None,
    yes: bool,
    purge: bool = False,
    forget: bool = False,
    unprotect: bool = False,
) -> None:
    stack = stack or _only_running(project)
    warn_of_orphans(output)
    if stack is None:
        output.say("No stack is running.")
        output.result({"stack": None, "state": "absent", "stopped": []})
        return
    state = StackState.load(project, stack)
    if forget:
        _forget(output, state)
    known = [*state.machines.values(), *records.load(project, stack)]
    machines = {machine.token or machine.id: machine for machine in known}
    if not machines and state.unreadable:
        raise LlamaliftError(
            f"{state.unreadable}\nNo launch of {stack} is recorded on this computer. If a machine "
            "is billing, `llamalift down --machine ID` stops it."
        )
    if not (machines or state.keys or stack in project.stacks() or purge):
        raise BadInput(f"There is no stack {stack}. {suggest(stack, project.stacks())}")
    live = [m for m in machines.values() if (m.id or m.unanswered) and not has_ended(m)]
    _require_unprotected(project, stack, live, unprotect)
    if rented := [str(machine) for machine in live if machine.offer]:
        output.confirm(f"Stop {', '.join(rented)}? That erases its disk.", yes)
    with output.working():
        _keep(output, state, live)
        _release_all(output, state, list(machines.values()), purge)
    Tunnel(project, stack).close()
    left = [record.id for record in records.load(project, stack)]
    # A launch that got no answer may have been given its id meanwhile.
    ended = [
        records.tenure_of(project, machine).machine if machine.offer else machine
        for machine in machines.values()
        if (machine.id or machine.unanswered) and machine.id not in left
    ]
    for machine in ended:
        output.say(_farewell(machine))
    if not ended and not left:
        output.say(f"Stack {stack} is not running.")
    places = {(m.cloud, m.offer.region) for m in machines.values() if m.offer}
    stopped = [machine.summary() for machine in ended if machine.id]
    billing = show_the_rest(output, places)
    output.result({"stack": stack, "state": "absent", "stopped": stopped, "still_billing": billing})


def _require_unprotected(
    project: Project, stack: str, live: list[Machine], unprotect: bool
) -> None:
    written = False
    with suppress(BadInput):
        written = load_spec(project.stack_file(stack)).machine.protect
    if live and (written or (any(machine.protect for machine in live) and not unprotect)):
        raise BadInput(
            f"{live[0]} is protected, so it was not stopped. Remove machine.protect from the stack "
            f"file, then run `llamalift down -s {stack} --unprotect`."
        )


def _forget(output: Output, state: StackState) -> None:
    """Drop what we can neither stop nor see. A machine that we can stop is never just forgotten."""
    for record in records.load(state.project, state.stack):
        if record.abandoned or record.id is None or _is_foreign(record):
            records.forget(state.project, record)
            output.note(f"Forgot {record}.")
    for urn in [urn for urn, machine in state.machines.items() if _is_foreign(machine)]:
        Workspace(state.project).forget(state.stack, urn)
        del state.machines[urn]


def _is_foreign(machine: Machine) -> bool:
    try:
        if machine.metered and machine.id:
            status_of(machine)
    except (OtherAccount, Unreachable):
        return True
    return False


def _keep(output: Output, state: StackState, machines: list[Machine]) -> None:
    """Before Pulumi, so that a copy that fails leaves the whole stack as it was."""
    key, report = state.keys.get("ssh_key"), output.report("keep")
    notes = [last_copy(state.project, machine, key, has_ended, report) for machine in machines]
    for note in filter(None, notes):
        output.note(note)
        os.environ[DISCARD_VARIABLE] = "1"  # so that it is not copied twice


def _release_all(output: Output, state: StackState, machines: list[Machine], purge: bool) -> None:
    project, stack, failure = state.project, state.stack, state.unreadable
    if not failure and (state.machines or purge):
        try:
            workspace = Workspace(project)
            if stack in workspace.stacks():
                workspace.recover(stack, state.pending)
                for urn in state.protected:
                    workspace.unprotect(stack, urn)
                workspace.destroy(stack, None if purge else list(state.machines), output.message)
        except (LlamaliftError, OSError, ValueError) as error:
            failure = str(error)
    done = [] if failure else [machine.id for machine in state.machines.values()]
    key = state.keys.get("ssh_key")
    for machine in (machine for machine in machines if machine.id not in done):
        if warning := release(project, machine, output.report("machine"), private_key=key):
            output.note(warning)
    if failure:
        if purge:
            raise LlamaliftError(f"No machine is left, but the purge failed. {failure}")
        output.note(f"Pulumi could not do it, so we worked from the launch record. {failure}")


def _only_running(project: Project) -> str | None:
    machines = [machine for machine in records.load(project) if not machine.abandoned]
    if shared_backend():
        # A colleague's launches are in the state alone.
        states = [StackState.load(project, stack) for stack in project.stacks()]
        machines += [machine for state in states for machine in state.machines.values()]
        if not machines and (why := next(filter(None, (s.unreadable for s in states)), None)):
            raise LlamaliftError(f"Cannot tell whether a stack is running. {why}")
    if not machines:
        records.load(project, strict=True)  # a team's backend that is out of reach is no "none"
    if len({machine.stack for machine in machines}) > 1:
        machines = [machine for machine in machines if not has_ended(machine)]
    stacks = sorted({machine.stack for machine in machines})
    if len(stacks) > 1:
        raise BadInput(f"Several stacks are running: {', '.join(stacks)}. Name one with -s.")
    return stacks[0] if stacks else None


def _farewell(machine: Machine) -> str:
    if machine.job:
        return (
            f"Slurm confirms that {machine} has ended. The models stay in {machine.job.site.home}."
        )
    if not machine.offer:
        return f"Stopped the server, and removed our files from {machine}."
    if machine.id is None:
        return "The launch that got no answer left no machine."
    return f"Stopped {machine}; {machine.cloud} confirms that it has ended."
