"""`lock`: settling anew what a stack's names mean."""

from dataclasses import dataclass
from pathlib import Path

from llamalift.debug import log_swallowed
from llamalift.errors import BadInput
from llamalift.planner.lock_changes import LockChange, compare_resolved, list_observed
from llamalift.planner.planning import StackPlanner, resolved_by
from llamalift.project.lockfile import read_lock, write_lock
from llamalift.spec.load import at_lines, load_spec
from llamalift.values.console import Console
from llamalift.values.intent import Intent
from llamalift.values.lock import Lock, Resolved
from llamalift.workflows.stack import Stack


@dataclass(frozen=True, kw_only=True)
class LockResult:
    """A lock file that was written, and how it differs from the one before."""

    path: Path
    lock: Lock
    is_changed: bool
    changes: list[LockChange]
    """Of the models and the engine."""
    dropped: list[LockChange]
    """What had been seen on hosts."""
    unreadable: bool
    """The file before it was damaged, or a newer llamalift's."""


def renew_lock(stack: Stack, intent: Intent, console: Console) -> LockResult:
    """Resolve the stack's models and engine as if it had no lock file, and write one.

    Only a converted model that was locked without its own sampling stays without it.
    """
    project = stack.project
    stack_file = project.stack_file(stack.name)
    spec = load_spec(stack_file)
    path = project.lock_file(stack.name)
    before, unreadable = Lock(), False
    try:
        before = read_lock(path)
    except BadInput as error:  # this command is its remedy
        log_swallowed(error)
        unreadable = True
    with console.working(), at_lines(stack_file):
        planner = StackPlanner(project, intent, commit=True, report=console.report("models"))
        plan = planner.make_plan(spec, Resolved(), replaces=before.resolved)
    lock = Lock(resolved=resolved_by(plan))
    write_lock(path, lock)
    return LockResult(
        path=path,
        lock=lock,
        is_changed=lock != before,
        changes=compare_resolved(before, lock),
        dropped=list_observed(before),
        unreadable=unreadable,
    )
