"""What `up` does about a server's machine. The prompt, Pulumi's Diff and `acquire` all ask here."""

from enum import Enum, auto

from llamalift.clouds.protocol import Status
from llamalift.errors import BadInput
from llamalift.plan.plan import Plan
from llamalift.targets.protocol import Target
from llamalift.values.intent import SWITCH_VARIABLES
from llamalift.values.machine import Machine


class Action(Enum):
    """What it takes to have a running machine that suits the plan."""

    CREATE = auto()
    """There is none, or it has ended. A remnant is deleted first, and never started again."""
    KEEP = auto()
    RECONNECT = auto()
    """Keep it. It has come back at another address."""
    START = auto()
    """Keep it. It is switched off, and bills again once it is started."""
    REPLACE = auto()


def decide(target: Target, machine: Machine | None, status: Status | None, plan: Plan) -> Action:
    """Return what to do about the machine, or refuse a replacement that is not allowed.

    `target` is the machine's own. With no `status`, the machine is taken to run. This does no I/O.
    """
    if machine is None or machine.phase in ("preparing", "abandoned"):
        return Action.CREATE
    if status and status.is_remnant_with_disk and plan.machine.protect:
        raise BadInput(
            f"{machine} has stopped, and renting another would erase its disk, which is protected.",
            remedy="Start it in the cloud's console, or remove machine.protect.",
        )
    if status and not status.alive:
        return Action.CREATE
    if reason := target.why_unsuited(machine, plan):
        _require_leave_to_replace(target, machine, plan, reason)
        return Action.REPLACE
    if status and status.state == "paused":
        return Action.START
    if status and needs_reconnecting(machine, status):
        return Action.RECONNECT
    return Action.KEEP


def needs_reconnecting(machine: Machine, status: Status) -> bool:
    """Return whether the recorded address can no longer be used.

    That is so while the machine is switched off, and after it has restarted with a new address.
    """
    address = status.private_address if machine.private else status.address
    return status.state == "paused" or address not in (None, machine.address)


def _require_leave_to_replace(target: Target, machine: Machine, plan: Plan, reason: str) -> None:
    unsuited = f"The stack no longer suits {machine}: {reason}."
    if machine.protect or plan.machine.protect:
        raise BadInput(
            f"{unsuited} It is protected, so it is not replaced.",
            remedy="Undo the change; or first remove machine.protect alone, and run "
            f"`llamalift up -s {machine.stack}`.",
        )
    if not target.intent.replace:
        raise BadInput(
            f"{unsuited} Replacing the machine {target.traits.replacing}.",
            remedy="To go ahead, run `llamalift up --replace` "
            f"({SWITCH_VARIABLES['replace']}=1 for plain Pulumi).",
        )
