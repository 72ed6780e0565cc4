"""What the replicas of one server share while they are rented side by side, in one process."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from llamalift.clouds import open_cloud
from llamalift.clouds.protocol import CpuQuota, SoldOut
from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.plan.offers import NoStock
from llamalift.project import records
from llamalift.project.project import Project
from llamalift.values.machine import Offer, split_replica_name

_FRESH_SECONDS = 30
_PAUSE_FOR_EACH = 1.5
_LONGEST_PAUSE = 10
_SIBLINGS: dict[tuple[str, str, str], "Siblings"] = {}


@dataclass
class _Listing:
    offers: list[Offer]
    at: float
    readers: set[str] = field(default_factory=set)


class Siblings:
    """One list of the stock for all replicas, and the offers that some of them are taking."""

    def __init__(self) -> None:
        self.turn = threading.Lock()
        """Held for work that the first replica does for all, such as listing and uploading."""
        self.names: set[str] = set()
        self.supply = Supply()
        self.previewed: list[str] = []
        """The replicas for which Pulumi's preview has found a machine so far."""
        self._listings: dict[str, _Listing] = {}
        self._takers: dict[tuple[str, str], str] = {}

    @property
    def boot_pause(self) -> float:
        """The most seconds between two questions about a machine that boots.

        It is short, since a machine that is up and unnoticed bills. It grows with the replicas,
        which share the cloud's rate limit.
        """
        return min(_PAUSE_FOR_EACH * len(self.names), _LONGEST_PAUSE)

    def list_once(self, name: str, terms: object, ask: Callable[[], list[Offer]]) -> list[Offer]:
        """Return what a sibling was just offered on those terms, unless `name` has seen it."""
        key = repr(terms)
        known = self._listings.get(key)
        if not known or name in known.readers or time.monotonic() - known.at > _FRESH_SECONDS:
            known = self._listings[key] = _Listing(ask(), time.monotonic())
        known.readers.add(name)
        return list(known.offers)

    @contextmanager
    def taking(self, name: str, offer: Offer) -> Iterator[None]:
        """Keep the others from an offer of one machine. Raise `SoldOut` if a sibling has it."""
        key = (offer.cloud, offer.id)
        if offer.host_id and self._takers.setdefault(key, name) != name:
            raise SoldOut(f"{offer} is taken by another replica.")
        try:
            yield
        finally:
            self._takers.pop(key, None)


def siblings_of(project: Project, stack: str, name: str) -> Siblings:
    """Return what the replica of that name shares with the others of its server."""
    key = (str(project.root), stack, split_replica_name(name)[0])
    # Not `functools.cache`, which may give two threads that come together one each.
    siblings = _SIBLINGS.setdefault(key, Siblings())
    siblings.names.add(name)
    return siblings


@dataclass
class Supply:
    """Works out what several replicas would get, as far as a cloud tells before a launch."""

    _quotas: dict[Offer, CpuQuota | None] = field(default_factory=dict)

    def expect(self, offers: list[Offer], count: int, freed: Sequence[Offer] = ()) -> list[Offer]:
        """Return the offer of each of `count` machines, or raise `NoStock` if there are too few.

        `freed` are of the machines that these replace, whose share of a quota comes back.
        """
        if count < 2 or not offers:
            return offers[:count]
        chosen: list[Offer] = []
        limits: dict[str, None] = {}
        for offer in offers:
            room = count - len(chosen)
            if not room:
                break
            if offer.host_id:
                room = 1
            elif offer.cpus and (quota := self._find_quota(offer)):
                left = quota.left + _count_cpus(freed, quota) - _count_cpus(chosen, quota)
                room = min(room, max(0, left // offer.cpus))
                limits[quota.description] = None
            chosen += [offer] * room
        if len(chosen) < count:
            error = NoStock(
                f"{count} new machines are needed, and only {len(chosen)} that fit can be had.",
                remedy="Lower replicas, allow more with machine.cloud, region or max_price, or "
                "pass --wait.",
            )
            for limit in limits:
                error.note(limit)
            raise error
        return chosen

    def _find_quota(self, offer: Offer) -> CpuQuota | None:
        for known in self._quotas.values():
            if known and known.covers(offer):
                return known
        if offer not in self._quotas:
            self._quotas[offer] = None
            # The credentials may not be allowed to ask. The launch then tells.
            with suppress(LlamaliftError):
                self._quotas[offer] = open_cloud(offer.cloud, offer.region).cpu_quota(offer)
        return self._quotas[offer]


def expect_offers(
    project: Project,
    stack: str,
    names: Sequence[str],
    offers: list[Offer],
    supply: Supply | None = None,
) -> list[Offer]:
    """Return the offer that each of those replicas is expected to get, or raise `NoStock`."""
    freed = [
        each.offer for each in records.load(project, stack) if each.offer and each.name in names
    ]
    return (supply or Supply()).expect(offers, len(names), freed)


def _count_cpus(offers: Sequence[Offer], quota: CpuQuota) -> int:
    return sum(offer.cpus or 0 for offer in offers if quota.covers(offer))
