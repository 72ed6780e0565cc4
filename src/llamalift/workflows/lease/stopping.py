"""Stopping a stack that a Python program has started."""

import shlex

from llamalift.debug import suppress
from llamalift.errors import NotStopped, as_llamalift_error
from llamalift.project import records
from llamalift.values.console import Console
from llamalift.values.intent import Intent
from llamalift.workflows.down.stopper import launch_of
from llamalift.workflows.down.workflow import down
from llamalift.workflows.stack import Stack
from llamalift.workflows.up.ownership import LeaseMark, remove_mark


def list_launches(stack: Stack) -> tuple[str, ...]:
    """Return what tells each of the stack's present machines from any other."""
    return tuple(launch_of(machine) for machine in records.load(stack.project, stack.name))


def stop_marked(stack: Stack, mark: LeaseMark, intent: Intent, console: Console) -> None:
    """Take the stack down and remove its mark, or raise an error that says what still runs."""
    stack.forget_state()
    try:
        result = down(stack, intent, console, console.note)
    except (Exception, KeyboardInterrupt) as error:
        raise _explain_failure(stack, [str(as_llamalift_error(error))], intent) from None
    causes = [str(failure) for failure in result.failures]
    causes += [each.summary for each in result.outcomes if each.machine.id and not each.is_stopped]
    if causes:
        raise _explain_failure(stack, causes, intent)
    with suppress(OSError):
        remove_mark(stack)
        if mark.is_temporary:
            delete_files(stack)


def delete_files(stack: Stack) -> None:
    """Delete the stack's file and its lock."""
    (stack.project.root / "stacks" / f"{stack.name}.yaml").unlink(missing_ok=True)
    stack.project.lock_file(stack.name).unlink(missing_ok=True)


def spell_down(stack: Stack) -> str:
    """Return the command that takes the stack down from any folder."""
    return shlex.join(["llamalift", "down", "-C", str(stack.project.root), "-s", stack.name])


def _explain_failure(stack: Stack, causes: list[str], intent: Intent) -> NotStopped:
    error = NotStopped(
        f"The stack {stack.name} was not stopped.", remedy=f"Run `{spell_down(stack)}`."
    )
    with suppress(Exception):
        for machine in records.load(stack.project, stack.name):
            if stack.target(machine, intent).traits.metered:
                error.note(f"{machine} may still be billing.")
    for cause in causes:
        error.note(cause)
    return error
