"""What `down` asks of Pulumi. A Pulumi that fails, or is missing, keeps no machine running."""

from llamalift.debug import log_swallowed
from llamalift.errors import LlamaliftError
from llamalift.infra.driver.ended import tell_pulumi
from llamalift.infra.driver.locks import clear_half_written
from llamalift.infra.driver.workspace import Workspace
from llamalift.project import records
from llamalift.remote.host import Unreachable
from llamalift.targets.errors import OtherAccount
from llamalift.targets.protocol import Released
from llamalift.values.console import Console
from llamalift.values.intent import Intent
from llamalift.values.machine import Machine
from llamalift.workflows.stack import Stack


def run_destroy(
    stack: Stack, intent: Intent, console: Console, *, targets: list[str] | None
) -> str | None:
    """Run `pulumi destroy` on those URNs, or on everything. Return why it failed, if it did."""

    def show(message: str, *, ephemeral: bool) -> None:
        if ephemeral:
            console.status(message)
        else:
            console.note(message)

    state = stack.state()
    try:
        workspace = Workspace(stack.project)
        if stack.name in workspace.stacks():
            workspace.recover(stack.name, pending=state.pending)
            for urn in state.protected:
                workspace.unprotect(stack.name, urn)
            # The kept folders are copied already.
            workspace.destroy(stack.name, intent.having(discard=True), show, targets=targets)
    except (LlamaliftError, OSError, ValueError) as error:
        clear_half_written(stack.project)
        return str(error)
    return None


def destroy_all(stack: Stack, intent: Intent, console: Console) -> LlamaliftError | None:
    """Destroy all that is left in the state of a stack with no machine. Return any failure."""
    with console.working():
        failure = stack.reload().unreadable or run_destroy(stack, intent, console, targets=None)
    if failure:
        return LlamaliftError(f"No machine is left, but the purge failed. {failure}")
    return None


def drop_ended(stack: Stack, released: list[Released], console: Console) -> None:
    """Take the machines that were stopped out of Pulumi's state, or warn that this failed."""
    state = stack.state()
    if state.unreadable:
        if released:
            console.note(f"warning: Pulumi's state was not updated. {state.unreadable}")
    elif state.exists:
        ids = [each.machine.id for each in released if each.machine.id]
        with console.working():
            if warning := tell_pulumi(stack.project, stack.name, ids):
                console.note(warning)


def forget_unreachable(stack: Stack, intent: Intent, console: Console) -> None:
    """Drop what can be neither stopped nor seen. Any other machine is never just forgotten."""

    def is_out_of_sight(machine: Machine) -> bool:
        try:
            if machine.id:
                stack.target(machine, intent).status(machine)
        except (OtherAccount, Unreachable) as error:
            log_swallowed(error)
            return True
        return False

    for record in records.load(stack.project, stack.name):
        if record.phase == "abandoned" or record.id is None or is_out_of_sight(record):
            records.forget(stack.project, record)
            console.note(f"Forgot {record}.")
    urns = [urn for urn, machine in stack.state().machines.items() if is_out_of_sight(machine)]
    for urn in urns:
        Workspace(stack.project).forget(stack.name, urn)
    if urns:
        stack.forget_state()
