"""Stopping a stack that a Python program has started."""

import shlex
import time

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError, NotStopped, as_llamalift_error
from llamalift.project import records
from llamalift.spec.reading.limits import read_text
from llamalift.values.console import Console
from llamalift.values.intent import Intent
from llamalift.workflows.down.stopper import launch_of
from llamalift.workflows.down.workflow import down
from llamalift.workflows.serve.stack_text import read_keys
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


def stop_half_started(stack: Stack, mark: LeaseMark, intent: Intent, console: Console) -> None:
    """Take down a stack whose start has failed or was interrupted.

    A cloud may refuse to stop a machine that boots. It has no guard yet, so this keeps trying.
    """
    # Nothing of the block's lies on it, and a host that is down must not bar the stop.
    intent = intent.having(discard=True)
    while _is_booting(stack, intent):
        with suppress(NotStopped):
            return stop_marked(stack, mark, intent, console)
        time.sleep(1)
    return stop_marked(stack, mark, intent, console)


def delete_files(stack: Stack) -> None:
    """Delete the file that `serve` wrote for the stack, and its lock, unless it was edited."""
    path = stack.project.root / "stacks" / f"{stack.name}.yaml"
    if path.exists() and read_keys(read_text(path)) is None:
        return
    path.unlink(missing_ok=True)
    stack.project.lock_file(stack.name).unlink(missing_ok=True)


def spell_down(stack: Stack) -> str:
    """Return the command that takes the stack down from any folder."""
    return shlex.join(["llamalift", "down", "-C", str(stack.project.root), "-s", stack.name])


def _is_booting(stack: Stack, intent: Intent) -> bool:
    """Return whether the cloud says that a machine boots, and it still has time for that."""
    for machine in records.load(stack.project, stack.name):
        if machine.id and time.time() < machine.launched_at + machine.boot_timeout:
            with suppress(LlamaliftError):
                if stack.target(machine, intent).status(machine).state == "booting":
                    return True
    return False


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
