"""What every cloud offers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from llamalift.errors import LlamaliftError
from llamalift.spec.sections.machine import MachineSpec
from llamalift.values.machine import Address, Offer

OWNER_TAG, STACK_TAG, TIME_TAG = "llamalift-owner", "llamalift-stack", "llamalift-launched"


class Refused(LlamaliftError):
    """The cloud said no, so nothing was done."""


class SoldOut(Refused):
    """The offer is gone. Another may do."""


class AccountRefusal(Refused):
    """The cause is the account, so asking again will not help until the user has acted."""

    def __init__(self, message: str, covers: Callable[[Offer], bool] = lambda offer: True) -> None:
        """`covers` tells which of the same cloud's offers would be refused as well."""
        super().__init__(message)
        self.covers = covers


class OverQuota(AccountRefusal):
    """The account may not rent this much, or this kind."""


class CannotPay(AccountRefusal):
    """The account's balance or standing allows no launch."""


class NoAnswer(LlamaliftError):
    """No definite answer came. The call may or may not have taken effect."""


@dataclass(frozen=True)
class Status:
    state: Literal["booting", "running", "paused", "stopping", "gone"]
    """One that is `paused` is switched off and still has its disk."""
    detail: str
    """In the cloud's own words."""
    address: Address | None = None
    private_address: Address | None = None
    ended_by: str | None = None
    """`host` when the machine is known to have ended itself, `quota`, or the guard's words."""

    @property
    def alive(self) -> bool:
        """It serves, or yet may. One that is stopping is not alive, though it has not ended."""
        return self.state in ("booting", "running", "paused")


@dataclass(frozen=True)
class Listed:
    """A machine of the account, whoever launched it."""

    id: str
    status: Status
    tags: Mapping[str, str] = field(default_factory=dict)
    kind: str | None = None
    region: str | None = None
    price: float | None = None
    launched_at: float | None = None
    offer: Offer | None = None
    """What it was rented as, where that can be told."""


@dataclass(frozen=True)
class LaunchRequest:
    """All that a launch needs."""

    offer: Offer
    wanted: MachineSpec
    label: str
    public_key: str
    token: str = ""
    """New for each launch."""
    tags: Mapping[str, str] = field(default_factory=dict)
    ports: tuple[int, ...] = ()
    """To open beside SSH."""
    image: str | None = None
    first_boot: str | None = None
    """A script for root, with no secret. Set exactly when a power-off is to end the machine."""
    machine_id: str | None = None
    """Set when the order only brings a running machine's settings up to date."""


class Cloud(Protocol):
    has_tags: bool
    key_name: str
    """What the user sets to give us access."""

    def has_key(self) -> bool: ...

    def account(self) -> str:
        """Words that stand for the key's account. Two accounts share none of them.

        Raises when the key is missing or wrong.
        """

    def offers(self, wanted: MachineSpec) -> list[Offer]:
        """All that is in stock, as far as the cloud tells."""

    def image(self, offer: Offer, wanted: MachineSpec) -> str | None:
        """The image to lock, where a cloud has lasting names for them."""

    def prepare(self, order: LaunchRequest) -> str:
        """Make what a launch needs, such as the SSH key, or bring it up to date. Costs nothing.

        Safe to repeat. `launch` takes the result.
        """

    def launch(self, order: LaunchRequest, prepared: str) -> str:
        """Rent the offer and return the machine's id. Never sent again without a definite no."""

    def status(self, machine_id: str) -> Status | None:
        """None when the cloud knows no such machine, which may only mean not yet."""

    def billing(self) -> list[Listed]:
        """The account's machines that have not ended, oldest first."""

    def other_costs(self) -> list[str]:
        """What else bills, in words."""

    def start(self, machine_id: str) -> None:
        """Ask for a paused machine to run again. Safe to repeat."""

    def stop(self, machine_id: str) -> None:
        """Ask for the machine to end. Safe to repeat; `status` confirms it."""

    def tidy(self, label: str) -> None:
        """Delete what `prepare` made for this stack alone. Safe to repeat."""

    def self_stop(self, machine_id: str) -> dict[str, Any] | None:
        """The requests by which a host ends itself, key included. None if a power-off does it."""
