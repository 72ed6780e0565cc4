"""`down`. It needs neither the stack file nor a live host, and can do without Pulumi."""

from llamalift.cli.billing import show_the_rest, warn_of_orphans
from llamalift.cli.render.output import Output
from llamalift.cli.stopping import Stopping
from llamalift.clouds import NAMES
from llamalift.debug import suppress
from llamalift.errors import BadInput, LlamaliftError, suggest
from llamalift.infra.driver.backend import own_stacks_in_use, shared_backend
from llamalift.infra.driver.running import stacks_going_up
from llamalift.infra.driver.workspace import Workspace
from llamalift.project import records
from llamalift.project.project import Project
from llamalift.remote.host import Unreachable
from llamalift.targets.final_copy import NotKept
from llamalift.targets.rented.accounts import OtherAccount
from llamalift.targets.rented.release import Ending, has_ended, status_of
from llamalift.targets.tunnel import Tunnel
from llamalift.values.machine import Machine
from llamalift.workflows.stack import StackState


def take_down(
    output: Output,
    project: Project,
    stack: str | None,
    yes: bool,
    purge: bool = False,
    forget: bool = False,
    unprotect: bool = False,
) -> None:
    """Stop each machine of the stack, or of the only one that is running."""
    stack = stack or _only_running(project)
    has_orphans = warn_of_orphans(output)
    if stack is None:
        _say_none_runs(output, project, has_orphans=has_orphans)
        return
    state = StackState.load(project, stack)
    if forget:
        _forget(output, state)
    stopping = Stopping(output, state, yes=yes, unprotect=unprotect, forget=forget)
    if not (stopping.machines() or state.lost_records() or stack in stacks_going_up(project)):
        if state.unreadable:
            raise LlamaliftError(
                f"{state.unreadable}\nNo launch of {stack} is recorded on this computer. If a "
                "machine is billing, `llamalift down --machine ID` stops it."
            )
        if not (state.exists or stack in project.stacks() or purge):
            raise BadInput(f"There is no stack {stack}. {suggest(stack, project.stacks())}")
    stopping.run()
    _finish(output, stopping, purge=purge)


def describe_ending(ending: Ending) -> str:
    """Say what was done, and no more than is known."""
    machine = ending.machine
    if machine.job:
        return (
            f"Slurm confirms that {machine} has ended. The models stay in {machine.job.site.home}."
        )
    if ending.outcome == "unreachable":
        return f"The server on {machine} was not stopped."
    if ending.outcome == "not found":
        return f"Found no server and no files of the stack {machine.stack} on {machine}."
    if machine.cloud not in NAMES:
        return f"Stopped the server, and removed llamalift's files from {machine}."
    if machine.id is None:
        return "The launch that got no answer left no machine."
    # One that was found by its tags has no offer to describe it.
    named = machine if machine.offer else machine.id
    return f"Stopped {named}; {machine.cloud} confirms that it has ended."


def _finish(output: Output, stopping: Stopping, *, purge: bool) -> None:
    project, stack = stopping.state.project, stopping.state.stack
    endings = [e for e in stopping.endings.values() if e.machine.id or e.machine.unanswered]
    for ending in endings:
        output.say(describe_ending(ending))
    if stopping.failures:
        # `run --down` acts on a copy that failed, so that is the error if there are several.
        last, *others = sorted(stopping.failures, key=lambda each: not isinstance(each, NotKept))
        for failure in others:
            output.note(f"error: {failure}")
        raise last
    with suppress(OSError):
        if project.known_id():
            Tunnel(project, stack).close()
    if purge:
        stopping.purge()
    if not endings:
        output.say(f"Stack {stack} is not running.")
    stopped = [e.machine.summary() for e in endings if e.machine.id and e.outcome != "unreachable"]
    billing = show_the_rest(output, stopping.places)
    output.result({"stack": stack, "state": "absent", "stopped": stopped, "still_billing": billing})


def _say_none_runs(output: Output, project: Project, *, has_orphans: bool) -> None:
    left = [machine for machine in records.load(project) if machine.abandoned]
    for machine in left:
        output.note(
            f"warning: the server of {machine.stack} may still run on {machine}, which could not "
            f"be reached. `llamalift down -s {machine.stack}` tries again."
        )
    output.say("No other stack is running." if left or has_orphans else "No stack is running.")
    output.result({"stack": None, "state": "absent", "stopped": []})


def _forget(output: Output, state: StackState) -> None:
    """Drop what can be neither stopped nor seen. Any other machine is never just forgotten."""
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


def _only_running(project: Project) -> str | None:
    machines = [machine for machine in records.load(project) if not machine.abandoned]
    damaged = records.damaged(project)
    unsure = {*stacks_going_up(project), *(record.stack for record in damaged if record.stack)}
    # A colleague's launches are in the state alone, and so are those whose records were deleted.
    asked = project.stacks() if shared_backend() else own_stacks_in_use(project)
    recorded = {machine.stack for machine in machines}
    states = [StackState.load(project, stack) for stack in asked if stack not in recorded]
    machines += [machine for state in states for machine in state.machines.values()]
    if not (machines or unsure):
        doubts = [*map(str, damaged), *(state.unreadable for state in states if state.unreadable)]
        if doubts:
            raise LlamaliftError(f"Cannot tell whether a stack is running. {doubts[0]}")
        records.load(project, strict=True)  # a team's backend that is out of reach is no "none"
    if len({*unsure, *(machine.stack for machine in machines)}) > 1:
        machines = [machine for machine in machines if not has_ended(machine)]
    stacks = sorted({*unsure, *(machine.stack for machine in machines)})
    if len(stacks) > 1:
        raise BadInput(f"Several stacks are running: {', '.join(stacks)}. Name one with -s.")
    return stacks[0] if stacks else None
