"""The ways in which work on a machine fails that callers tell apart."""

from llamalift.errors import BadInput, LlamaliftError
from llamalift.values.intent import SWITCH_VARIABLES
from llamalift.values.machine import Machine


class StillBilling(LlamaliftError):
    """A machine was rented, or a Slurm job submitted, and is not ready."""

    def __init__(self, machine: Machine, cause: object, notice: str) -> None:
        super().__init__(str(cause))
        self.note(notice)
        self.machine = machine


class TakenDown(LlamaliftError):
    """A `down` stopped the machine for which an `up` was waiting."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(f"{machine} was taken down while this `up` waited for it.")


class LaunchInDoubt(LlamaliftError):
    """A launch got no answer, and the search could neither find its machine nor rule one out."""


class OtherAccount(BadInput):
    """The key or login is good, but is not the one that launched the machine."""


class NotKept(LlamaliftError):
    """The last copy of the kept folders failed, so the machine was not stopped."""

    def __init__(self, machine: Machine, cause: str, state: str) -> None:
        super().__init__(
            f"{cause}\n{state}",
            remedy=f"Try again, or stop it without the copy: `llamalift down -s {machine.stack} "
            f"--discard` ({SWITCH_VARIABLES['discard']}=1 for plain Pulumi).",
        )
        self.cause = cause


def describe_unanswered(machine: Machine) -> str:
    """Say that a launch got no answer, and what to do about it."""
    return (
        f"A launch of {machine.offer or machine} got no answer, so it may be billing. "
        f"`llamalift up -s {machine.stack}` and `llamalift down -s {machine.stack}` both look "
        "for it."
    )
