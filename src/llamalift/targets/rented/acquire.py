"""Getting a stack its machine: the one that it has, or else the first offer that comes up."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from llamalift.clouds.protocol import AccountRefusal, SoldOut
from llamalift.errors import Cancelled, LlamaliftError
from llamalift.files import is_locked, locked
from llamalift.plan.offers import NoStock
from llamalift.planner.preflight import preflight, require_consent, why_replace
from llamalift.project import records
from llamalift.project.agreement import require_agreed
from llamalift.storage import mirror
from llamalift.targets.polling import ticks
from llamalift.targets.rented.boot import FailedToBoot, StillBilling, make_ready
from llamalift.targets.rented.launch import Request, TakenDown, find_unrecorded, launch
from llamalift.targets.rented.release import release, status_of, stop_twins
from llamalift.targets.rented.stock import when_in_stock
from llamalift.targets.slurm.submit import enter, find_submitted, submit
from llamalift.values.machine import Machine, Offer
from llamalift.values.progress import Progress

# Each may cost minutes of a machine's price, so a cloud's bad day must not go on for ever.
_MOST_FAILURES = 3


def acquire(request: Request) -> Machine:
    with _turn(request):
        if request.plan.job:
            if machine := _kept(request):
                return enter(request, machine)
            require_agreed(request.project, request.stack, request.name, request.plan)
            return enter(request, submit(request))
        if not request.plan.machine.rented:
            blank = request.blank(request.plan.machine.clouds[0])
            own = _kept(request) or blank.model_copy(update={"id": blank.label})
            return make_ready(request, own)
        return _Renting(request).rent()


def resume(request: Request, machine: Machine) -> Machine:
    """Bring the machine that Pulumi's state names in line with the plan."""
    with _turn(request):
        return (enter if machine.job else make_ready)(request, _wanted_again(request, machine))


def _agreed_offers(request: Request) -> list[Offer]:
    price = require_agreed(request.project, request.stack, request.name, request.plan)
    return preflight(request.plan, agreed=price)


def _wanted_again(request: Request, machine: Machine) -> Machine:
    """An earlier `down` did not get as far as stopping it."""
    if machine.offer and records.history_of(request.project, machine).stopping:
        records.update_history(request.project, machine, stopping=False, reason=None)
    return machine


@contextmanager
def _turn(request: Request) -> Iterator[None]:
    path = records.turn_file(request.project, request.stack, request.name)
    for _ in ticks(float("inf"), 1, request.cancel):
        if not is_locked(path):
            break
        request.report(Progress("waiting for another `up` of this stack"))
    with locked(path):
        yield


def _kept(request: Request) -> Machine | None:
    """The recorded machine if it still serves, as after a crash. Otherwise it is released."""
    project, plan = request.project, request.plan
    machine = records.find(project, request.stack, request.name, strict=plan.machine.rented)
    if machine is None or machine.abandoned:
        return None
    if machine.unanswered:
        found = find_submitted(request, machine) if machine.job else request.search(machine)
        machine = found or machine.model_copy(update={"launched_at": 0})
    if machine.id and (not machine.metered or status_of(machine).alive):
        if not (reason := why_replace(machine, plan)):
            return _wanted_again(request, machine)
        require_consent(machine, reason, plan)
        offers = partial(_agreed_offers, request)
        when_in_stock(offers, plan.timeouts.stock, request.report, request.cancel)
    release(project, machine, request.report, "it was replaced", request.private_key)
    return None


@dataclass
class _Renting:
    request: Request
    failures: list[str] = field(default_factory=list)
    """Of launches that were not refused."""
    refusals: list[tuple[str, AccountRefusal]] = field(default_factory=list)
    """Each with its cloud. They outlast a round of --wait, which goes on for the other offers."""
    booted: bool = False

    def rent(self) -> Machine:
        request = self.request
        if (machine := _kept(request)) and (ready := self._boot(machine)):
            return ready
        limit = request.plan.timeouts.stock
        try:
            return when_in_stock(self._try_offers, limit, request.report, request.cancel)
        except (StillBilling, TakenDown):
            raise
        except LlamaliftError as error:
            self._clear(None)
            if not records.find(request.project, request.stack, request.name):
                last = "No machine is billing." if self.booted else "Nothing was rented."
                error.note(str(last))
            raise

    def _try_offers(self) -> Machine:
        offers = self._offers()
        sold_out: dict[Offer, str] = {}
        if (machine := find_unrecorded(self.request, offers)) and (kept := _kept(self.request)):
            self.request.warn(f"{machine} bears this stack's tag, so it is adopted.")
            if ready := self._boot(kept):
                return ready
        while offers and len(self.failures) < _MOST_FAILURES:
            offer = offers.pop(0)
            if self._is_ruled_out(offer):
                continue
            self._clear(offer)
            try:
                if (machine := launch(self.request, offer)) is None:
                    self.failures.append(f"A launch of {offer} got no answer, and rented nothing.")
                    offers.insert(0, offer)
                elif ready := self._boot(machine):
                    return ready
            except SoldOut as error:
                sold_out[offer] = str(error)
                self.request.report(Progress(str(error)))
            except AccountRefusal as error:
                self.refusals.append((offer.cloud, error))
                if not all(map(self._is_ruled_out, offers)):
                    self.request.warn(str(error))
        self._clear(None)
        awaited = [said for offer, said in sold_out.items() if not self._is_ruled_out(offer)]
        raise self._nothing_left(awaited)

    def _is_ruled_out(self, offer: Offer) -> bool:
        return any(cloud == offer.cloud and each.covers(offer) for cloud, each in self.refusals)

    def _offers(self) -> list[Offer]:
        plan = self.request.plan
        offers = _agreed_offers(self.request)
        # Before the meter runs. It may take long enough for the stock to change.
        parts = [part for model in plan.models for part in model.parts]
        if sum(mirror.upload_own(plan, part, self._report_unless_cancelled) for part in parts):
            return _agreed_offers(self.request)
        return offers

    def _boot(self, machine: Machine) -> Machine | None:
        self.booted = True
        try:
            ready = make_ready(self.request, machine)
        except FailedToBoot as error:
            self.failures.append(str(error))
            self.request.warn(str(error))
            return None
        try:
            stop_twins(ready, self.request.report, spared=ready.id)
        except LlamaliftError as error:
            self.request.warn(f"warning: cannot rule out a second machine of this stack. {error}")
        return ready

    def _clear(self, following: Offer | None) -> None:
        """Delete what was prepared for a refused launch, unless the next one can use it."""
        request = self.request
        left = records.find(request.project, request.stack, request.name)
        if left and left.offer and not left.launched_at:
            place = following and (following.cloud, following.region)
            if place != (left.cloud, left.offer.region):
                release(request.project, left, request.report)

    def _nothing_left(self, sold_out: list[str]) -> LlamaliftError:
        more = f"So are {len(sold_out) - 1} more offers that fit." if sold_out[1:] else ""
        refused = [str(error) for _, error in self.refusals]
        lines = [*refused, *self.failures, *sold_out[:1], *filter(None, [more])]
        if sold_out and len(self.failures) < _MOST_FAILURES:
            return NoStock("\n".join([*lines, "Raise max_price, try later, or pass --wait."]))
        return LlamaliftError("\n".join(lines))

    def _report_unless_cancelled(self, progress: Progress) -> None:
        if self.request.cancel.is_set():
            raise Cancelled
        self.request.report(progress)
