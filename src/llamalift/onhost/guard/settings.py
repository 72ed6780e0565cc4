"""What the guard is told, and what it says."""

from typing import TypedDict


class _Address(TypedDict):
    url: str


class StopCall(_Address, total=False):
    """A request that ends the machine."""

    method: str
    """POST, if it is not given."""
    body: dict[str, object]


class TellCall(_Address):
    """A POST that leaves the reason with the cloud, in a field that outlives the disk."""

    field: str
    prefix: str
    limit: int
    """The most characters that the field takes."""


class _StopRequests(TypedDict):
    headers: dict[str, str]
    """These hold the cloud's key, unless the host has one of its own."""
    stop: StopCall


class StopRequests(_StopRequests, total=False):
    """The requests by which a host ends itself."""

    check: str
    """An address that answers a GET with 200 while the key works."""
    tell: TellCall
    otherwise: StopCall
    """What to send if `stop` is refused."""
    key_variable: str
    """The variable of a container's first process that holds its own key, a bearer token.

    The start command saves the key for the guard.
    """


class GuardOrders(TypedDict):
    """The limits, as seconds, since the host's clock may differ from the user's."""

    stack: str
    left: float | None
    """Until `max_hours` is reached."""
    idle: float | None
    hold: float
    """For this long, being idle does not count."""
    span: float | None
    """All of `max_hours`."""
    acts: bool
    """It stops the machine, and does not only warn."""
    requests: StopRequests | None
    """With none, it stops the machine by powering off."""


class GuardSettings(GuardOrders):
    """The guard's settings file: its orders, and the times on the host's clock that they mean."""

    format: int
    root: str
    armed_at: float
    deadline: float | None
    held_until: float
    not_before: float
    """It stops nothing before this."""


class GuardState(TypedDict):
    """What the guard writes after each look, with times on the host's clock."""

    at: float
    armed_at: float
    last_use: float
    not_before: float
    deadline: float | None
    due: float | None
    why: str
    warning: str | None
    problem: str | None


class GuardAnswer(TypedDict):
    """The guard's state for the user's computer, with its times as seconds from now."""

    left: float | None
    why: str
    """Why the machine would be stopped when no time is `left`."""
    deadline_left: float | None
    warning: str | None
    problem: str | None
