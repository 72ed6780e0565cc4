"""The hosts that were given back, which all of this computer's projects keep away from for a time.

Each has a file of its own, so that two `up`s need no lock, and a damaged one loses only itself.
Nothing here fails: without its memory llamalift only meets a bad host again.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError

from llamalift.debug import suppress
from llamalift.files import fingerprint, read_json, write_whole
from llamalift.folders import state_folder
from llamalift.plan.offers import NoStock
from llamalift.targets.values import Warn
from llamalift.values.base import Value
from llamalift.values.machine import Offer

_HOST_SECONDS = 7 * 86400
# A type has many machines, and the others may be good.
_TYPE_SECONDS = 3600
# How many times the price of a type that failed the user would rather pay for another.
_DEAREST_DETOUR = 2
_HOW_TO_FORGET = "`llamalift clouds` says why, and with --forget undoes that."


class GivenBack(Value):
    """A host that was given back."""

    format: Literal[1] = 1
    offer: Offer
    reason: str
    at: float = Field(allow_inf_nan=False)
    gpus: tuple[str, ...] = ()
    """Their UUIDs."""
    is_slow: bool = False
    """Its link was the reason."""

    @property
    def avoided_until(self) -> float:
        """When its host may be rented again, or its type is ranked as before."""
        return self.at + (_HOST_SECONDS if self.offer.host_id else _TYPE_SECONDS)

    def covers(self, offer: Offer) -> bool:
        """Return whether the offer is of this host or, where hosts have no name, of its type."""
        if self.offer.host_id or offer.host_id:
            return (self.offer.cloud, self.offer.host_id) == (offer.cloud, offer.host_id)
        same_type = (self.offer.gpu, self.offer.gpus) == (offer.gpu, offer.gpus)
        return same_type and self.offer.shares_region(offer)


def remember(entry: GivenBack) -> None:
    """Write a host down, and delete what is too old to matter."""
    with suppress(OSError):
        write_whole(_folder() / f"{fingerprint(entry.plain())}.json", entry.model_dump_json())
        for path in _list_files():
            if path.stat().st_mtime < time.time() - _HOST_SECONDS:
                path.unlink()


def recall() -> list[GivenBack]:
    """Return the hosts that were given back in the last week, the oldest first."""
    found = []
    for path in _list_files():
        with suppress(ValidationError):
            found.append(GivenBack.model_validate(read_json(path)))
    recent = (each for each in found if abs(time.time() - each.at) < _HOST_SECONDS)
    return sorted(recent, key=lambda each: each.at)


def list_avoided() -> list[GivenBack]:
    """Return those that still bear on the choice of an offer, the oldest first."""
    return [each for each in recall() if each.avoided_until > time.time()]


def forget_all() -> int:
    """Forget every host, and return how many were being avoided."""
    count = len(list_avoided())
    for path in _list_files():
        path.unlink(missing_ok=True)
    return count


def avoided_hosts(cloud: str) -> tuple[str, ...]:
    """Return the `Offer.host_id`s that are not to be rented on a cloud."""
    offers = (each.offer for each in list_avoided() if each.offer.cloud == cloud)
    return tuple(sorted({offer.host_id for offer in offers if offer.host_id}))


def without_bad_hosts(offers: Iterable[Offer], avoided: Sequence[GivenBack]) -> list[Offer]:
    """Return the offers, less those that are of a host which was given back."""
    return [o for o in offers if not (o.host_id and any(each.covers(o) for each in avoided))]


def demote_bad_types(offers: Sequence[Offer], avoided: Sequence[GivenBack]) -> list[Offer]:
    """Move each type that gave a bad host behind the other offers, unless those are far dearer."""
    failed_at = {o: each.at for each in avoided for o in offers if each.covers(o)}
    if not failed_at:
        return list(offers)
    limit = _DEAREST_DETOUR * next(offer.price for offer in offers if offer in failed_at)
    first_failed = next(index for index, offer in enumerate(offers) if offer in failed_at)

    def place(index: int) -> tuple[bool, float]:
        is_far_dearer = index > first_failed and offers[index].price > limit
        return is_far_dearer, failed_at.get(offers[index], 0)

    return [offers[index] for index in sorted(range(len(offers)), key=place)]


def rank_with_memory(ranked: Sequence[Offer], warn: Warn | None) -> list[Offer]:
    """Demote the types that have lately given a bad host, and say so if the best is among them."""
    offers = demote_bad_types(ranked, list_avoided())
    if warn and offers[0] != ranked[0]:
        warn(f"{ranked[0]}, is put off, since one was just given back. {_HOW_TO_FORGET}")
    return offers


@contextmanager
def noting_avoided(clouds: Sequence[str]) -> Iterator[None]:
    """Have a `NoStock` of the block say that hosts of these clouds were left out."""
    try:
        yield
    except NoStock as error:
        if any(map(avoided_hosts, clouds)):
            error.note(f"Hosts that were given back are left out. {_HOW_TO_FORGET}")
        raise


def _folder() -> Path:
    return state_folder() / "bad-hosts"


def _list_files() -> list[Path]:
    with suppress(OSError):
        return list(_folder().glob("*.json"))
    return []
