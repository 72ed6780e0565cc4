"""Renting a machine: trying one offer after another until one comes up."""

import time
from dataclasses import dataclass, field, replace
from functools import partial

from llamalift.clouds.protocol import AccountRefusal, SoldOut
from llamalift.debug import log_swallowed
from llamalift.errors import Cancelled, LlamaliftError
from llamalift.plan.offers import NoStock
from llamalift.plan.plan import Plan
from llamalift.project import records
from llamalift.storage import mirror
from llamalift.targets.bad_hosts.memory import (
    GivenBack,
    demote_bad_types,
    list_avoided,
    without_bad_hosts,
)
from llamalift.targets.errors import StillBilling, TakenDown
from llamalift.targets.protocol import FindKept, Target
from llamalift.targets.rented.boot import FailedToBoot
from llamalift.targets.rented.launch import launch, record_tagged
from llamalift.targets.rented.siblings import siblings_of
from llamalift.targets.rented.stock import await_stock
from llamalift.targets.rented.stop import stop_twins
from llamalift.targets.values import AcquireRequest, Warn
from llamalift.targets.volumes.choice import NoStockBeside
from llamalift.targets.volumes.supply import VolumeSupply
from llamalift.values.machine import Machine, Offer, split_replica_name
from llamalift.values.progress import Progress

# How long `up`'s own list of offers stays good enough to launch from.
_LISTING_SECONDS = 10


@dataclass
class Renting:
    """One `up`'s attempts to rent a machine, and what went wrong in them."""

    target: Target
    request: AcquireRequest
    find_kept: FindKept
    _failures: list[str] = field(default_factory=list)
    """Of launches that were not refused."""
    _refusals: list[tuple[str, AccountRefusal]] = field(default_factory=list)
    """Each with its cloud. They outlast a round of --wait, which goes on for the other offers."""
    _given_back: list[GivenBack] = field(default_factory=list)
    _costs: list[float] = field(default_factory=list)
    """USD for each machine that failed."""
    _has_booted: bool = False

    def __post_init__(self) -> None:
        request = self.request
        self._listing = request.intent.listing
        self._volumes = VolumeSupply(request)
        self._siblings = siblings_of(request.project, request.stack, request.name)

    def rent(self) -> Machine:
        """Return a ready machine. An error says whether anything is left billing."""
        request = self.request
        if (kept := self.find_kept()) and (ready := self._boot(kept)):
            return ready
        limit = request.plan.timeouts.stock
        try:
            return await_stock(
                self._try_offers, limit, request.report, request.cancel, wait=request.intent.wait
            )
        except (StillBilling, TakenDown):
            raise
        except LlamaliftError as error:
            self._drop_preparation(following=None)
            if not self._find_record():
                error.note(self._describe_no_bill())
            raise

    def _describe_no_bill(self) -> str:
        server, number = split_replica_name(self.request.name)
        recorded = records.load(self.request.project, self.request.stack)
        if number > 1 or any(each.server_name == server for each in recorded):
            return "No machine of this replica is billing."
        return "No machine is billing." if self._has_booted else "Nothing was rented."

    def _try_offers(self) -> Machine:
        with self._siblings.turn:
            offers = self._upload_and_list_offers()
        if adopted := self._adopt_tagged(offers):
            return adopted
        sold_out: dict[Offer, str] = {}
        while offers and self._tries_left:
            offer = offers.pop(0)
            if self._is_ruled_out(offer):
                continue
            self._drop_preparation(following=offer)
            try:
                with self._siblings.taking(self.request.name, offer):
                    machine = launch(self.target, self.request, offer, self._volumes.provide(offer))
                    has_successor = _has_successor(offer, offers)
                    ready = self._boot(machine, has_successor=has_successor) if machine else None
                if ready:
                    return ready
                if machine is None:
                    self._failures.append(f"A launch of {offer} got no answer, and rented nothing.")
                    offers.insert(0, offer)
                else:
                    offers = self._offers_after_failure(offer, offers)
            except SoldOut as error:
                log_swallowed(error)
                sold_out[offer] = str(error)
                self.request.report(Progress(str(error)))
            except AccountRefusal as error:
                log_swallowed(error)
                self._refusals.append((offer.cloud, error))
                if not all(map(self._is_ruled_out, offers)):
                    self.request.warn(str(error))
        self._drop_preparation(following=None)
        awaited = [said for offer, said in sold_out.items() if not self._is_ruled_out(offer)]
        raise self._explain_failure(awaited)

    @property
    def _tries_left(self) -> int:
        return max(0, self.request.plan.machine.tries - len(self._failures))

    def _offers_after_failure(self, failed: Offer, offers: list[Offer]) -> list[Offer]:
        """Return what is left to try. A type that gave a bad host may have good ones too."""
        if any(each.offer == failed for each in self._given_back):
            offers = [failed, *offers]
        # Another replica may have given a host back meanwhile.
        offers = without_bad_hosts(offers, [*self._given_back, *list_avoided()])
        return demote_bad_types(offers, self._given_back)

    def _upload_and_list_offers(self) -> list[Offer]:
        """Convert the user's own models, and put them in the bucket, before the meter runs."""
        # Late, since it brings much of the agent, which `status` and `down` can spare.
        from llamalift.provision.deploy import make_models

        plan = self.request.plan
        offers = self._list_agreed_offers()
        made = make_models(self.request.for_models())
        for text in made:
            self.request.warn(f"models: {text}")
        uploaded = [
            mirror.upload_own(plan, part, self._report_unless_cancelled) for part in plan.parts
        ]
        # Either may take long enough for the stock to change.
        return self._list_agreed_offers() if made or any(uploaded) else offers

    def _list_agreed_offers(self) -> list[Offer]:
        agreed = self.request.require_agreed()
        listed = self._take_listed_offers()

        def rank(plan: Plan, warn: Warn | None) -> list[Offer]:
            if listed:
                return listed
            ask = partial(self.target.options, plan, warn, agreed=agreed)
            return self._siblings.list_once(self.request.name, (plan.machine, agreed), ask)

        return self._volumes.list_offers(rank)

    def _take_listed_offers(self) -> list[Offer]:
        """Return the offers that `up` has only just listed, if any. They serve for one round."""
        listing, self._listing = self._listing, None
        if listing and 0 <= time.time() - listing.listed_at < _LISTING_SECONDS:
            return list(listing.offers.get(self.request.name, ()))
        return []

    def _adopt_tagged(self, offers: list[Offer]) -> Machine | None:
        """Use a machine that bears this stack's tag although every record of it is lost."""
        tagged = record_tagged(self.target, self.request, offers, self._volumes.existing)
        if tagged and (kept := self.find_kept()):
            self.request.warn(f"{tagged} bears this stack's tag, so it is adopted.")
            return self._boot(kept)
        return None

    def _is_ruled_out(self, offer: Offer) -> bool:
        return any(cloud == offer.cloud and each.covers(offer) for cloud, each in self._refusals)

    def _boot(self, machine: Machine, *, has_successor: bool = False) -> Machine | None:
        """Return the machine once it is ready, or None if it failed to boot and was stopped."""
        self._has_booted = True
        # If a second host is slow as well, the source may be the cause.
        was_slow = any(each.is_slow for each in self._given_back)
        may_refuse_slow = has_successor and self._tries_left > 1 and not was_slow
        try:
            request = replace(self.request, may_refuse_slow=may_refuse_slow)
            ready = self.target.make_ready(request, machine)
        except FailedToBoot as error:
            log_swallowed(error)
            self._failures.append(str(error))
            self._costs.append(records.history_of(self.request.project, machine).spend())
            if error.given_back:
                self._given_back.append(error.given_back)
            tries = self.request.plan.machine.tries
            self.request.warn(f"{error} That was try {len(self._failures)} of {tries}.")
            return None
        try:
            stop_twins(self.request.project, ready, self.request.report, spared=ready.id)
        except LlamaliftError as error:
            log_swallowed(error)
            self.request.warn(f"warning: cannot rule out a second machine of this stack. {error}")
        return ready

    def _drop_preparation(self, following: Offer | None) -> None:
        """Delete what was prepared for a refused launch, unless the following one can use it."""
        left = self._find_record()
        if not (left and left.launched_at):
            self._volumes.discard_unused()
        if not (left and left.offer) or left.launched_at:
            return
        if not (following and following.shares_region(left.offer)):
            self.target.release(left, self.request.report)

    def _find_record(self) -> Machine | None:
        return records.find(self.request.project, self.request.stack, self.request.name)

    def _explain_failure(self, sold_out: list[str]) -> LlamaliftError:
        """Return `NoStock` if waiting may help, and otherwise a plain error."""
        lines = [*(str(error) for _, error in self._refusals), *self._failures, *sold_out[:1]]
        if len(sold_out) > 1:
            lines.append(f"So are {len(sold_out) - 1} more offers that fit.")
        if self._costs:
            which = "That machine" if len(self._costs) == 1 else "Together those machines"
            lines.append(f"{which} cost about ${sum(self._costs):.2f}.")
        if not self._tries_left:
            tries = self.request.plan.machine.tries
            lines.append(f"machine.tries ({tries}) is used up. Run `up` again, or raise it.")
        elif sold_out and (volume := self._volumes.existing):
            beside = NoStockBeside(volume)
            beside.note("\n".join(lines))
            return beside
        elif sold_out:
            return NoStock("\n".join([*lines, "Raise max_price, try later, or pass --wait."]))
        elif self._costs:
            lines.append("No other offer fits at the agreed price. Run `up` again.")
        return LlamaliftError("\n".join(lines))

    def _report_unless_cancelled(self, progress: Progress) -> None:
        if self.request.cancel.is_set():
            raise Cancelled
        self.request.report(progress)


def _has_successor(offer: Offer, others: list[Offer]) -> bool:
    """Return whether another machine may be had: of the same type, or on another host."""
    return not offer.host_id or any(other.host_id != offer.host_id for other in others)
