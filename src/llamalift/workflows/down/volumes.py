"""What `down` does about a stack's volumes, once its machines are stopped."""

import time

from llamalift.errors import BadInput, LlamaliftError
from llamalift.targets.errors import OtherAccount
from llamalift.targets.polling import poll
from llamalift.targets.volumes import records
from llamalift.targets.volumes.finding import FoundVolumes, survey_volumes
from llamalift.targets.volumes.supply import delete_volume
from llamalift.values.machine import Machine, Volume
from llamalift.workflows.down.result import Tell
from llamalift.workflows.down.stopper import Stopper


def list_kept(stopper: Stopper, *, forget: bool) -> FoundVolumes:
    """Find the stack's volumes. With `forget`, drop the records of those that cannot be seen."""
    project = stopper.stack.project
    for released in stopper.released.values():
        records.adopt(project, released.machine)
    found = _survey_past_lag(stopper)
    if forget and isinstance(found.problem, OtherAccount):
        for volume in found.own:
            records.forget(project, volume)
            stopper.console.note(f"Forgot the volume {volume}.")
        return FoundVolumes()
    if found.problem:
        stopper.console.advise(f"warning: cannot ask for the stack's volumes. {found.problem}")
    return found


def purge_volumes(stopper: Stopper, found: FoundVolumes, tell: Tell) -> list[Volume]:
    """Ask, delete the stack's volumes, and return those deleted. A failure goes to the stopper."""
    stack = stopper.stack
    console = stopper.console
    timeouts = [each.machine.stop_timeout for each in stopper.released.values()]
    limit = max(timeouts, default=Machine.model_fields["stop_timeout"].default)
    deleted = []
    try:
        with records.mentioning_volumes(stack.project, stack.name):
            _require_leave(stopper, found)
            for volume in found.own:
                with console.working():
                    delete_volume(stack.project, volume, limit, console.report("volume"))
                deleted.append(volume)
                tell(f"Deleted the volume {volume}.")
    except LlamaliftError as error:
        stopper.failures.append(error)
    return deleted


def _survey_past_lag(stopper: Stopper) -> FoundVolumes:
    """Find the volumes, waiting for one that was just asked for and may not be listed yet."""
    project, name = stopper.stack.project, stopper.stack.name
    limit = max((each.listed_by for each in records.load(project, name)), default=0) - time.time()
    found = FoundVolumes()
    for _ in poll(limit, 5):
        found = survey_volumes(project, name)
        if found.problem or not any(each.listed_by for each in records.load(project, name)):
            break
    return found


def _require_leave(stopper: Stopper, found: FoundVolumes) -> None:
    """Refuse if the volumes are not known or the stack is protected, and otherwise ask."""
    if found.problem:
        raise LlamaliftError("Nothing was purged.", remedy="Put that right, and try again.")
    if not found.own:
        return
    if stopper.file_sets("machine.protect"):
        raise BadInput(
            "The stack is protected, so nothing was purged.",
            remedy="Remove machine.protect from the stack file first.",
        )
    if not stopper.intent.yes:
        named = ", and ".join(f"the volume {volume}" for volume in found.own)
        stopper.console.confirm(f"Delete {named}, with all that is on it?")
