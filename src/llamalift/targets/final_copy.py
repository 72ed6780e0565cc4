"""The last copy of a machine's kept folders, which comes before anything erases its disk."""

import os
from collections.abc import Callable

from llamalift.debug import suppress
from llamalift.errors import BadInput, Cancelled, LlamaliftError
from llamalift.plan.work import Keeping
from llamalift.project.kept import keeping_of
from llamalift.project.logins import known_key
from llamalift.project.project import DEFAULT_NAME, Project
from llamalift.remote.host import Unreachable
from llamalift.spec.load import load_spec
from llamalift.targets.access import agent_on
from llamalift.values.machine import Machine
from llamalift.values.progress import Report

DISCARD_VARIABLE = "LLAMALIFT_DISCARD"


class NotKept(LlamaliftError):
    """The copy failed, and the disk is still there."""

    def __init__(self, machine: Machine, cause: str) -> None:
        state = f"The server on {machine} was not stopped."
        if machine.offer:
            state = (
                f"The machine {machine.id} was not stopped, and is still billing, at "
                f"${machine.offer.price:.2f} an hour."
            )
        super().__init__(
            f"{cause}\n{state} Try again, or stop it without the copy: `llamalift down -s "
            f"{machine.stack} --discard` ({DISCARD_VARIABLE}=1 for plain Pulumi)."
        )
        self.cause = cause


def last_copy(
    project: Project,
    machine: Machine,
    private_key: str | None,
    has_ended: Callable[[Machine], bool],
    report: Report,
) -> str | None:
    """Says what was kept, if anything was to be."""
    # A rented machine that we never logged in to holds nothing of the user's.
    if os.environ.get(DISCARD_VARIABLE) == "1" or (machine.offer and not machine.host_key):
        return None
    keeping = None if machine.job else _wanted(project, machine)
    if keeping is None or has_ended(machine):
        return None
    from llamalift.transfer.kept_folders import copy_off

    key = (private_key or known_key(project, machine)) if machine.offer else None
    names = ", ".join(keeping.folders)
    try:
        with agent_on(project, machine, key, 4 * machine.connect_timeout) as agent:
            agent.install()
            return str(copy_off(agent, keeping, report))
    except Cancelled:
        raise
    except (LlamaliftError, OSError) as error:
        if not machine.offer and isinstance(error, Unreachable):
            return f"{names} was not copied, and stays on {machine}."
        if has_ended(machine):
            return f"{machine} ended before {names} was copied."
        raise NotKept(machine, f"Cannot copy {names} to {keeping.place}. {error}") from None


def _wanted(project: Project, machine: Machine) -> Keeping | None:
    """What the last `up` was told, and what the stack file has gained since, if it can be read."""
    folders, bucket = machine.keep, machine.bucket
    with suppress(BadInput):
        if machine.name == DEFAULT_NAME:
            spec = load_spec(project.stack_file(machine.stack))
            folders, bucket = tuple(dict.fromkeys([*folders, *spec.keep])), spec.cache.bucket
    return keeping_of(project, machine.stack, machine.name, folders, bucket) if folders else None
