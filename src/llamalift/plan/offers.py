"""Which offer to rent."""

import math
from collections.abc import Callable, Iterable, Sequence

from llamalift.debug import log_swallowed
from llamalift.errors import BadInput, LlamaliftError, nearest_word
from llamalift.plan.plan import Plan
from llamalift.plan.sizing.capacity import card_capacity, shortage
from llamalift.plan.sizing.conversion import MAKE_ELSEWHERE, conversion_shortage
from llamalift.plan.sizing.fitting import Option, what_fits
from llamalift.plan.sizing.session import OTHER_DISK_GB, session_price, size_disk
from llamalift.plan.sizing.speed import ceiling
from llamalift.plan.sizing.volume import has_volume
from llamalift.spec.fields import BadKey
from llamalift.spec.sections.engine import EngineSpec
from llamalift.spec.sections.machine import MAX_GPUS, MachineSpec, Preference, is_within
from llamalift.values.catalog.bandwidths import bandwidth_of
from llamalift.values.catalog.gpus import (
    COMMON,
    MEMORY_MIB,
    find_card,
    has_size,
    is_amd,
    is_named,
    is_slice,
    split_size,
    suggest_gpu,
)
from llamalift.values.clouds import CLOUDS
from llamalift.values.facts import Capacity
from llamalift.values.machine import Offer

# The most GPUs that the clouds put in one machine.
_MOST_RENTED = 8
_TRY_LATER_OR_WAIT = "Try again later, or pass --wait."
_CHECK_OR_WAIT = "If the name is right, try again later, or pass --wait."

Obstacle = Callable[[Offer], str | None]
"""Why the install route cannot serve an offer's card."""


class NoStock(LlamaliftError):
    """Nothing that will do can be rented now. Waiting may help."""

    def describe_without_wait(self) -> str:
        """Return the whole text, for a command that has no --wait."""
        if self.remedy not in (_TRY_LATER_OR_WAIT, _CHECK_OR_WAIT):
            return str(self)
        remedy = self.remedy.replace(", or pass --wait", "")
        return "\n".join([f"{self.message} {remedy}", *self.notes])


class _OnlySmallStock(NoStock, BadInput):
    """All that is in stock is too small. The stack may be at fault, or larger stock may come."""

    exit_code = BadInput.exit_code


def rank_offers(
    plan: Plan,
    offers: Sequence[Offer],
    preferred: str | None = None,
    obstacle: Obstacle | None = None,
) -> list[Offer]:
    """Return the offers that will do: those of the preferred GPU first, then by `machine.prefer`.

    If none will do it raises, with what would fit.
    """
    try:
        return _ranked(plan, offers, preferred, obstacle)
    except (NoStock, BadInput) as error:
        # A card that the stack names has its count among the remedies already.
        if plan.machine.gpu == "auto":
            error.note(cheaper_with_more_gpus(plan, offers, None, obstacle) or "")
        raise


def cheaper_with_more_gpus(
    plan: Plan, offers: Sequence[Offer], chosen: Offer | None, obstacle: Obstacle | None = None
) -> str | None:
    """Return advice for a stack that gives no `gpus`, if several GPUs cost less than `chosen`."""
    if "gpus" in plan.machine.model_fields_set or not _uses_cards(plan.engine):
        return None
    any_count = plan.machine.model_copy(update={"gpus": "auto"})
    try:
        fitting = _ranked(plan.model_copy(update={"machine": any_count}), offers, None, obstacle)
    except (NoStock, BadInput) as error:
        log_swallowed(error)
        return None
    best = fitting[0]
    if best.gpus == 1 or (chosen and best.price >= chosen.price):
        return None
    saving = f", which is ${chosen.price - best.price:.2f} an hour less" if chosen else ""
    return (
        f"Several GPUs fit the model: {best}{saving}. Set `gpus: auto` under machine to rent the "
        f"{plan.machine.best_fit} of any number."
    )


def preference(machine: MachineSpec, offer: Offer) -> str:
    """Return what the lock file remembers of an offer: its card, and a count that was chosen.

    A card that was chosen for its speed or value is marked, so that `prefer: price` passes it over.
    """
    card = f"{offer.gpus} x {offer.gpu}" if machine.gpus == "auto" else offer.gpu
    return card if machine.prefer == "price" else f"{card}, for {machine.prefer}"


def sort_offers(
    offers: Iterable[Offer], prefer: Preference, hours: float | None = None
) -> list[Offer]:
    """Return the offers with the best first. Of equals, the cheaper and then the smaller leads.

    What is cheap is judged by a whole session, with a stay of `hours`.
    A model's ceiling is in proportion to the bandwidth, so the order is the same for every model.
    For speed and value, a card whose bandwidth is not known comes last.
    """

    def merit(offer: Offer) -> float:
        if prefer == "price" or not (bandwidth := offer_bandwidth(offer)):
            return 0
        if prefer == "speed":
            return bandwidth
        return bandwidth / session_price(offer, hours) if offer.price else math.inf

    return sorted(
        offers, key=lambda offer: (-merit(offer), session_price(offer, hours), offer.gpus)
    )


def offer_bandwidth(offer: Offer) -> int | None:
    """Return the GB a second of one of an offer's cards, if they are known."""
    return bandwidth_of(offer.gpu, offer.gpu_mib)


def expected_bandwidth(plan: Plan, offer: Offer | None) -> int | None:
    """Return the GB a second of the offer's card, or else of the one that the stack names.

    It is None if the models do not run on that card.
    """
    if not _uses_cards(plan.engine):
        return None
    return offer_bandwidth(offer) if offer else bandwidth_of(plan.machine.gpu)


def offer_ceiling(plan: Plan, offer: Offer) -> float | None:
    """Return the ceiling on tokens a second that an offer sets for the plan's slowest model."""
    bandwidth = expected_bandwidth(plan, offer)
    return min(filter(None, (ceiling(model, bandwidth) for model in plan.models)), default=None)


def _ranked(
    plan: Plan, offers: Sequence[Offer], preferred: str | None, obstacle: Obstacle | None
) -> list[Offer]:
    offers = sorted((with_disk(plan, offer) for offer in offers), key=lambda o: (o.price, o.gpus))
    reasons = {offer: why_unusable(plan, offer, obstacle) for offer in offers}
    servable = [offer for offer in offers if not reasons[offer]]
    limit = plan.machine.max_price
    fitting = [offer for offer in offers if not misfit(plan, offer)]
    usable = [offer for offer in fitting if not reasons[offer]]
    if affordable := [offer for offer in usable if limit is None or offer.price <= limit]:
        # A card's bandwidth says nothing of a model that does not run on it.
        prefer = plan.machine.prefer if _uses_cards(plan.engine) else "price"
        best = sort_offers(affordable, prefer, plan.guard.max_hours)
        return sorted(best, key=lambda offer: preference(plan.machine, offer) != preferred)
    # Where offers name their drivers, another of the same card may be usable, now or later.
    if fitting and reasons[fitting[0]] and not (usable and fitting[0].cuda):
        reason = str(reasons[fitting[0]]).rstrip(".")
        unusable = f"{fitting[0].gpu_name} has room for the model, but cannot be used: {reason}."
        any_driver = fitting[0].model_copy(update={"cuda": None})
        kind = BadInput if why_unusable(plan, any_driver, obstacle) else _OnlySmallStock
        raise _noted(kind(unusable), _in_stock(plan, servable))
    if usable:
        raise _too_dear(plan, usable[0], servable)
    raise _nothing_fits(plan, offers, servable)


def why_unusable(plan: Plan, offer: Offer, obstacle: Obstacle | None) -> str | None:
    """Return why llamalift cannot set up an offer's machine, however much room it has."""
    if is_amd(offer.gpu) and _uses_cards(plan.engine):
        return "a rented machine is set up for NVIDIA. Rent it yourself, and use cloud: ssh"
    return obstacle(offer) if obstacle else None


def _uses_cards(engine: EngineSpec) -> bool:
    return engine.backend != "cpu" and not engine.rpc


def with_disk(plan: Plan, offer: Offer) -> Offer:
    """Return the offer with a disk for the plan, on a cloud where the launch sizes it."""
    if not CLOUDS[offer.cloud].sizes_disk or offer.disk_gb:
        return offer
    disk_gb = size_disk(plan, on_volume=has_volume(plan.machine, offer))
    return offer.model_copy(update={"disk_gb": disk_gb})


def misfit(plan: Plan, offer: Offer) -> str | None:
    """Return why the plan cannot run on the offer, its price aside."""
    capacity = offer_capacity(offer, plan.engine, plan.machine)
    return (
        _unwanted(plan.machine, offer)
        or shortage(plan.models, capacity)
        or conversion_shortage(plan, capacity)
    )


def is_wanted(machine: MachineSpec, offer: Offer) -> bool:
    """Return whether the offer has the cloud, region, GPU and count that the stack asks for."""
    return not _unwanted(machine, offer)


def offer_capacity(
    offer: Offer, engine: EngineSpec, machine: MachineSpec | None = None
) -> Capacity:
    """Return what an offer has for the models. With `machine.volume`, its disk sets no limit."""
    disk_gb = None if machine and has_volume(machine, offer) else offer.disk_gb
    gpus: tuple[int | None, ...] = (offer.gpu_mib,) * offer.gpus
    if engine.backend == "cpu" or engine.rpc:
        # RPC devices are elsewhere, and their size is not known.
        gpus = (None,) * len(engine.rpc)
    return Capacity(
        name=f"{offer.gpus} x {offer.gpu_name}",
        gpu_mib=gpus,
        ram_mib=int(offer.ram_gb * 1e9) >> 20 if offer.ram_gb else None,
        disk_bytes=int(max(0, disk_gb - OTHER_DISK_GB) * 1e9) if disk_gb else None,
    )


def expected_capacity(plan: Plan, offer: Offer | None, backend: str | None = None) -> Capacity:
    """Return the offer's capacity, or else that of the user's host, as far as the stack says.

    `backend` is what `backend: auto` has come to on that host, if a server runs there.
    """
    machine = plan.machine
    engine = plan.engine
    if offer:
        return offer_capacity(offer, engine, machine)
    if "cpu" in (engine.backend, backend):
        return Capacity(name="the host", gpu_mib=())
    unknown = Capacity(name="the host", gpu_mib=(None,) * (len(engine.rpc) or machine.gpu_count))
    if engine.rpc:
        return unknown
    # How many the host has is not known, so `auto` is shown with the fewest that do.
    counts = range(1, MAX_GPUS + 1) if machine.gpus == "auto" else [machine.gpus]
    capacities = [card_capacity(machine.gpu, count) or unknown for count in counts]
    return next(
        (capacity for capacity in capacities if not shortage(plan.models, capacity)), capacities[-1]
    )


def require_gpu_name(name: str, offers: Sequence[Offer]) -> None:
    """Refuse a name that means no card, in the table or on offer."""
    if name == "auto" or find_card(name) or any(_has_gpu(offer, name) for offer in offers):
        return
    model, size = split_size(name)
    if model or not size:
        slugs = sorted({*MEMORY_MIB, *(offer.gpu for offer in offers)})
        raise BadKey("machine.gpu", f"{name} is not a GPU. {suggest_gpu(name, slugs)}")


def describe_unlisted_regions(wanted: MachineSpec, offers: Sequence[Offer]) -> str | None:
    """Return a doubt about the regions that no offer has. A cloud may omit one that is sold out."""
    listed = sorted({offer.region for offer in offers})
    unlisted = [name for name in wanted.region if not any(is_within(r, name) for r in listed)]
    if not (listed and unlisted):
        return None
    near = nearest_word(unlisted[0], listed)
    nearest = f", of which {near} is the nearest" if near and len(listed) > 1 else ""
    return (
        f"The region {' or '.join(unlisted)} is misspelt or sold out: there are offers only in "
        f"{', '.join(listed)}{nearest}."
    )


def _has_gpu(offer: Offer, name: str) -> bool:
    """Return whether an offer's card is what `machine.gpu` asks for."""
    if name == "auto":
        return not is_slice(offer.gpu)
    if is_named(offer.gpu, name):
        return True
    # A card that is not in the table has only the cloud's word for its size.
    model, size = split_size(name)
    named = is_named(offer.gpu, model) if model else not is_slice(offer.gpu)
    return named and size is not None and has_size(offer.gpu_mib, size)


def _unwanted(wanted: MachineSpec, offer: Offer) -> str | None:
    if offer.cloud not in wanted.clouds:
        return f"it is on {offer.cloud}, not {wanted.where}"
    if not wanted.allows_region(offer.region):
        return f"it is in {offer.region}, not {' or '.join(wanted.region)}"
    if "spot" in CLOUDS[offer.cloud].keys and offer.spot != wanted.spot:
        return f"it is {'a' if offer.spot else 'no'} spot instance"
    if not _has_gpu(offer, wanted.gpu):
        return f"its GPU is {offer.gpu}, not {wanted.gpu}"
    if wanted.gpus not in ("auto", offer.gpus):
        return f"it has {offer.gpus} GPU(s), not {wanted.gpus}"
    return None


def _too_dear(plan: Plan, cheapest: Offer, servable: list[Offer]) -> NoStock:
    """Return the error for when all that fits is above max_price."""
    limit = plan.machine.max_price or 0
    # `up --wait` shows the message alone, and raising the price is a remedy there too.
    error = NoStock(
        f"The cheapest machine that fits is {cheapest}, above max_price (${limit:.2f}). "
        "Raise max_price, or try again later."
    )
    if cheaper := [o for o in servable if is_wanted(plan.machine, o) and o.price <= limit]:
        problem, remedies = _too_small(plan, cheaper, [])
        error.note(f"Within max_price, {problem}")
        error.note(remedies)
    return error


def _nothing_fits(plan: Plan, offers: list[Offer], servable: list[Offer]) -> LlamaliftError:
    """Return the error for when no offer fits. It is a `NoStock` only if waiting may help."""
    wanted = plan.machine
    require_gpu_name(wanted.gpu, offers)
    most = _MOST_RENTED if wanted.gpus == "auto" else wanted.gpus
    if asked := [offer for offer in offers if is_wanted(wanted, offer)]:
        largest = card_capacity(COMMON[-1] if wanted.gpu == "auto" else wanted.gpu, most)
        is_open = "auto" in (wanted.gpu, wanted.gpus)
        may_come = is_open and largest is not None and not shortage(plan.models, largest)
        kind = _OnlySmallStock if may_come else BadInput
        problem, remedies = _too_small(plan, [o for o in asked if o in servable] or asked, servable)
        return _noted(kind(problem), remedies)
    card = card_capacity(wanted.gpu, most)
    if card and _uses_cards(plan.engine) and (reason := shortage(plan.models, card)):
        remedies = what_fits(plan.models, card, _options(plan, servable))
        return _noted(BadInput(f"{reason}."), remedies)
    return _noted(_sold_out(wanted, offers), _in_stock(plan, servable))


def _sold_out(wanted: MachineSpec, offers: list[Offer]) -> NoStock:
    """Return the error for when no offer is of the kind that the stack asks for."""
    if wanted.gpus == "auto":
        asked_for = "any GPU" if wanted.gpu == "auto" else f"any {wanted.gpu}"
    elif wanted.gpu == "auto":
        asked_for = "1 GPU" if wanted.gpus == 1 else f"{wanted.gpus} GPUs"
    else:
        asked_for = f"{wanted.gpus} x {wanted.gpu}"
    place = f" in {' or '.join(wanted.region)}" if wanted.region else ""
    problem = f"No machine with {asked_for} is in stock on {wanted.where}{place}."
    if doubt := describe_unlisted_regions(wanted, offers):
        return NoStock(f"{problem} {doubt}", remedy=_CHECK_OR_WAIT)
    return NoStock(problem, remedy=_TRY_LATER_OR_WAIT)


def _noted(error: LlamaliftError, note: str) -> LlamaliftError:
    error.note(note)
    return error


def _too_small(plan: Plan, asked: list[Offer], others: list[Offer]) -> tuple[str, str]:
    """Return what the largest of the `asked` offers lacks, and what would fit."""
    for offer in sorted(asked, key=lambda o: (o.disk_gb or 0, o.ram_gb or 0), reverse=True):
        capacity = offer_capacity(offer, plan.engine, plan.machine)
        if not shortage(plan.models, capacity):
            remedies = f"{_in_stock(plan, others)} {MAKE_ELSEWHERE}" if others else MAKE_ELSEWHERE
            return f"{conversion_shortage(plan, capacity)}.", remedies
    largest = max(asked, key=lambda o: (o.gpus * o.gpu_mib, o.ram_gb or 0, o.disk_gb or 0))
    capacity = offer_capacity(largest, plan.engine, plan.machine)
    return f"{shortage(plan.models, capacity)}.", what_fits(
        plan.models, capacity, _options(plan, others)
    )


def _in_stock(plan: Plan, offers: list[Offer]) -> str:
    large_enough = (
        words for words, capacity in _options(plan, offers) if not shortage(plan.models, capacity)
    )
    words = next(large_enough, None)
    return f"What fits: {words}." if words else "Nothing else in stock fits."


def _options(plan: Plan, offers: list[Offer]) -> list[Option]:
    """Return each offer that can make the models as the keys that ask for it, with its capacity."""
    wanted = plan.machine
    options = []
    for offer in (each for each in offers if not is_slice(each.gpu)):
        other_count = wanted.gpus not in ("auto", offer.gpus)
        keys = [] if other_count and _has_gpu(offer, wanted.gpu) else [f"gpu {offer.gpu}"]
        if other_count:
            keys.append(f"gpus {offer.gpus}")
        if not wanted.allows_region(offer.region):
            keys.append(f"region {offer.region}")
        over = ", above max_price" if offer.price > (wanted.max_price or offer.price) else ""
        words = f"{' with '.join(keys)} (${offer.price:.2f} an hour{over})"
        capacity = offer_capacity(offer, plan.engine, plan.machine)
        if not conversion_shortage(plan, capacity):
            options.append((words, capacity))
    return options
