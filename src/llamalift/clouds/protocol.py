"""What every cloud offers."""

from dataclasses import dataclass
from typing import Literal, Protocol

from llamalift.errors import LlamaliftError
from llamalift.values.machine import Address, Offer


class Refused(LlamaliftError):
    """The cloud said no, so nothing was done."""


class SoldOut(Refused):
    """The offer is gone. Another may do."""


class NoAnswer(LlamaliftError):
    """No definite answer came. The call may or may not have taken effect."""


@dataclass(frozen=True)
class Status:
    state: Literal["booting", "running", "stopping", "gone"]
    detail: str
    """In the cloud's own words."""
    address: Address | None = None

    @property
    def alive(self) -> bool:
        """It serves, or yet may. One that is stopping is not alive, though it has not ended."""
        return self.state in ("booting", "running")


class Cloud(Protocol):
    def account(self) -> str:
        """Whose key this is. Raises when the key is missing or wrong."""

    def offers(self) -> list[Offer]:
        """All that is in stock. Needs no key."""

    def register_key(self, public_key: str) -> str:
        """Have the account know an SSH key, and return its id there."""

    def launch(self, offer: Offer, key_id: str) -> str:
        """Rent the offer and return the machine's id. Sent once, whatever happens."""

    def status(self, machine_id: str) -> Status | None:
        """None when the cloud knows no such machine, which may only mean not yet."""

    def billing(self) -> list[str]:
        """The account's machines that have not ended."""

    def stop(self, machine_id: str) -> None:
        """Ask for the machine to end. Safe to repeat; `status` confirms it."""
