"""What the user asked for with flags, as one value that is passed down.

Plain Pulumi has no flags, so most of them are also a variable. Only an entry point reads the
variables, and only the driver sets them, for Pulumi's process alone.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeVar

from pydantic import Field, field_validator

from llamalift.debug import log_swallowed
from llamalift.values.base import Value
from llamalift.values.machine import Address, Offer

V = TypeVar("V", bound=Value)

SWITCH_VARIABLES = {
    "replace": "LLAMALIFT_REPLACE",
    "wait": "LLAMALIFT_WAIT",
    "locked": "LLAMALIFT_LOCKED",
    "discard": "LLAMALIFT_DISCARD",
    "accept_host_key": "LLAMALIFT_ACCEPT_HOST_KEY",
    "without_volume": "LLAMALIFT_WITHOUT_VOLUME",
}
ROTATE_VARIABLE = "LLAMALIFT_ROTATE"
PRICE_VARIABLE = "LLAMALIFT_AGREED_PRICE"
AGREEMENT_VARIABLE = "LLAMALIFT_AGREEMENT"
LEASE_VARIABLE = "LLAMALIFT_LEASE"
REPLICAS_VARIABLE = "LLAMALIFT_REPLICAS"


class ApprovedLaunch(Value):
    """Leave to rent one machine, or to submit one Slurm job."""

    terms: dict[str, Any]
    price: float | None = None
    """The dearest offer, in USD an hour. A Slurm job has none."""
    volume_price: float | None = None
    """The most that a new volume may cost, in USD a month. Unset, none may be made."""
    without_volume: bool = False
    """The user chose to go without the stack's volume."""
    by_front: bool = False
    """Nobody was asked. It rests on the front's permit, and ends with that."""


class Agreement(Value):
    """The launches that the user agreed to in `llamalift up`. The provider makes no others."""

    format: Literal[1] = 1
    project: str
    stack: str
    launches: dict[str, ApprovedLaunch]
    """By the name of the LlamaServer."""
    any_other: bool = False
    """With --yes, a machine that no preview could show is rented too."""


UNREADABLE_AGREEMENT = Agreement(project="", stack="", launches={})
"""Stands for a variable that cannot be read. It allows no launch in any stack."""


class LeaseTerms(Value):
    """The limits under which a Python program starts a stack. An unset one is the stack's own."""

    format: Literal[1] = 1
    stack: str
    max_hours: float | None = None
    max_price: float | None = None


class ReplicaChoice(Value):
    """The replicas that the stack file's server is to have after one run of Pulumi."""

    format: Literal[1] = 1
    stack: str
    numbers: tuple[int, ...]
    hosts: dict[int, Address] = Field(default_factory=dict)
    """Where replicas are by Pulumi's state. A colleague has no launch record of an `ssh` host."""


class OfferListing(Value):
    """The offers that `up` has checked and ranked for the launches that it agreed to."""

    listed_at: float
    offers: dict[str, tuple[Offer, ...]]
    """By the replica's name, the best first."""


class Intent(Value):
    """The choices of one command. With no flags, nothing is replaced, discarded or trusted anew."""

    yes: bool = False
    """Ask no question. It is no variable, since Pulumi asks its own."""
    replace: bool = False
    """Replace a machine that no longer suits the stack."""
    wait: bool = False
    """Wait until there is stock."""
    locked: bool = False
    """Refuse any change to the lock file."""
    discard: bool = False
    """Stop a machine without copying its kept folders."""
    accept_host_key: bool = False
    """Trust a host key that has changed."""
    without_volume: bool = False
    """Rent a machine whose own disk holds the models, whatever `machine.volume` says."""
    rotate: tuple[str, ...] = ()
    """Whose keys to renew: `server`, a member's name, or `all`."""
    agreed_price: float | None = None
    """The most that plain Pulumi may pay, in USD an hour."""
    agreement: Agreement | None = None
    """None under plain Pulumi, which shows its own preview."""
    lease: LeaseTerms | None = None
    """Set if the stack is started for a `with` block, which stops it again."""
    replicas: ReplicaChoice | None = None
    """Unset, as under plain Pulumi, the launch records tell which replicas run."""
    listing: OfferListing | None = None
    """Spares the provider from listing the offers again. It is too long for a variable."""

    @field_validator("rotate", mode="before")
    @classmethod
    def _split_names(cls, items: Iterable[str]) -> tuple[str, ...]:
        """Let one item hold several names, apart by commas or white space."""
        return tuple(name for item in items for name in re.findall(r"[^\s,]+", item))

    @classmethod
    def from_variables(cls, variables: Mapping[str, str]) -> "Intent":
        """Read the intent that a process's environment holds."""
        switches = {field: variables.get(name) == "1" for field, name in SWITCH_VARIABLES.items()}
        return cls(
            **switches,
            rotate=(variables.get(ROTATE_VARIABLE, ""),),
            agreed_price=_parse_price(variables.get(PRICE_VARIABLE, "")),
            agreement=_parse_agreement(variables.get(AGREEMENT_VARIABLE, "")),
            lease=_parse_json(LeaseTerms, variables.get(LEASE_VARIABLE, "")),
            replicas=_parse_json(ReplicaChoice, variables.get(REPLICAS_VARIABLE, "")),
        )

    def as_variables(self) -> dict[str, str]:
        """Return every variable that carries an intent. An unset one is empty."""
        variables = {
            name: "1" if getattr(self, field) else "" for field, name in SWITCH_VARIABLES.items()
        }
        variables[ROTATE_VARIABLE] = ",".join(self.rotate)
        variables[PRICE_VARIABLE] = "" if self.agreed_price is None else repr(self.agreed_price)
        variables[AGREEMENT_VARIABLE] = self.agreement.model_dump_json() if self.agreement else ""
        variables[LEASE_VARIABLE] = self.lease.model_dump_json() if self.lease else ""
        variables[REPLICAS_VARIABLE] = self.replicas.model_dump_json() if self.replicas else ""
        return variables

    def having(self, **changes: object) -> "Intent":
        """Return a copy with these fields changed."""
        return Intent(**{**dict(self), **changes})


def _parse_agreement(text: str) -> Agreement | None:
    if not text:
        return None
    try:
        return Agreement.model_validate_json(text)
    except ValueError as error:
        # To raise would also keep a machine from being stopped.
        log_swallowed(error)
        return UNREADABLE_AGREEMENT


def _parse_json(kind: type[V], text: str) -> V | None:
    if not text:
        return None
    try:
        return kind.model_validate_json(text)
    except ValueError as error:
        # To raise would also keep a machine from being stopped.
        log_swallowed(error)
        return None


def _parse_price(text: str) -> float | None:
    if not text.strip():
        return None
    try:
        return float(text)
    except ValueError as error:
        # It then allows no launch. To raise would also keep a machine from being stopped.
        log_swallowed(error)
        return 0.0
