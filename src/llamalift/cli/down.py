"""`down`. It reads neither the stack file nor the host's health, and can do without Pulumi."""

from llamalift.cli.billing import warn_of_orphans
from llamalift.cli.output import Output
from llamalift.clouds import open_cloud
from llamalift.errors import BadInput, LlamaliftError, suggest
from llamalift.infra.backend import shared_backend
from llamalift.infra.state import StackState
from llamalift.infra.workspace import Workspace
from llamalift.project import records
from llamalift.project.project import Project
from llamalift.project.release import OtherAccount, has_ended, release, status_of, stop
from llamalift.project.tunnel import Tunnel
from llamalift.values.machine import Machine


def take_down(
    output: Output, project: Project, stack: str | None, yes: bool, purge: bool, forget: bool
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
    machines = {m.id: m for m in [*state.machines.values(), *records.load(project, stack)]}
    if not machines and state.unreadable:
        raise LlamaliftError(
            f"{state.unreadable}\nNo launch of {stack} is recorded on this computer. If a machine "
            "is billing, `llamalift down --machine ID` stops it."
        )
    if not (machines or state.keys or stack in project.stacks() or purge):
        raise BadInput(f"There is no stack {stack}. {suggest(stack, project.stacks())}")
    if rented := [str(machine) for machine in machines.values() if machine.offer]:
        output.confirm(f"Stop {', '.join(rented)}? That erases its disk.", yes)
    with output.working():
        _release_all(output, state, list(machines.values()), purge)
    Tunnel(project, stack).close()
    left = [record.id for record in records.load(project, stack)]
    ended = [machine for machine in machines.values() if machine.id not in left]
    for machine in ended:
        output.say(_farewell(machine))
    if not machines:
        output.say(f"Stack {stack} is not running.")
    output.result({"stack": stack, "state": "absent", "stopped": [m.summary() for m in ended]})


def stop_by_id(output: Output, machine_id: str, yes: bool) -> None:
    cloud = "quantacloud"
    if open_cloud(cloud).status(machine_id) is None:
        billing = ", ".join(open_cloud(cloud).billing()) or "none"
        raise BadInput(f"This {cloud} account has no machine {machine_id}. Billing now: {billing}.")
    output.confirm(f"Stop {machine_id}? That erases its disk.", yes)
    machine = Machine(stack="", name="", label="", cloud=cloud, id=machine_id)
    with output.working():
        stop(machine, output.report("machine"))
    output.say(f"Stopped {machine_id}; {cloud} confirms that it has ended.")
    output.result({"stack": None, "state": "absent", "stopped": [machine.summary()]})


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
        if machine.offer:
            status_of(machine)
    except OtherAccount:
        return True
    return False


def _release_all(output: Output, state: StackState, machines: list[Machine], purge: bool) -> None:
    project, stack, failure = state.project, state.stack, state.unreadable
    if not failure and (state.machines or purge):
        try:
            workspace = Workspace(project)
            if stack in workspace.stacks():
                workspace.destroy(stack, None if purge else list(state.machines), output.message)
        except (LlamaliftError, OSError, ValueError) as error:
            failure = str(error)
    done = [] if failure else [machine.id for machine in state.machines.values()]
    for machine in (machine for machine in machines if machine.id not in done):
        if warning := release(project, machine, output.report("machine")):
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
    if len({machine.stack for machine in machines}) > 1:
        machines = [machine for machine in machines if not has_ended(machine)]
    stacks = sorted({machine.stack for machine in machines})
    if len(stacks) > 1:
        raise BadInput(f"Several stacks are running: {', '.join(stacks)}. Name one with -s.")
    return stacks[0] if stacks else None


def _farewell(machine: Machine) -> str:
    if not machine.offer:
        return f"Stopped the server, and removed our files from {machine}."
    if machine.id is None:
        return "The launch that got no answer left no machine."
    return f"Stopped {machine}; {machine.cloud} confirms that it has ended."
