"""What the stack's clouds have in stock, which of it may be rented, and waiting for more."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TypeVar

from llamalift.clouds import open_cloud
from llamalift.clouds.protocol import Cloud, CloudRefusal, Needs, NoCloudAnswer, Status
from llamalift.debug import log_swallowed, suppress
from llamalift.errors import BadInput, LlamaliftError
from llamalift.plan import cuda
from llamalift.plan.offers import NoStock, cheaper_with_more_gpus, rank_offers
from llamalift.plan.plan import Plan
from llamalift.plan.routes.forecast import engine_bytes
from llamalift.plan.sizing.capacity import need
from llamalift.plan.sizing.session import disk_surcharge, model_transfer_bytes, size_disk
from llamalift.spec.sections.machine import MachineSpec
from llamalift.targets.bad_hosts import memory
from llamalift.targets.bad_hosts.verdicts import BadHost, TooDear
from llamalift.targets.polling import poll
from llamalift.targets.protocol import require_models_reachable
from llamalift.targets.values import AcquireRequest, Warn
from llamalift.values.facts import Capacity
from llamalift.values.machine import Machine, Offer
from llamalift.values.progress import Progress, Report, duration

T = TypeVar("T")

PRIVATE_HOST_WARNING = (
    "warning: the machine may be in private hands. Its owner can read the model, the prompts, the "
    "answers and any token that is sent there. HF_TOKEN and the cloud's key are not sent. For "
    "vetted data centres alone, set machine.tier to datacenter."
)
_LONGEST_PAUSE = 60
# With no max_price, how many times the first choice's price a later one may cost.
_DEAREST_FALLBACK = 3
# USD an hour by which a billed price may exceed a listed one, which may be rounded to the cent.
_ROUNDING = 0.01


def list_stock(
    wanted: MachineSpec, warn: Warn | None = None, *, check_keys: bool, needs: Needs | None = None
) -> list[Offer]:
    """Return the offers of all the stack's clouds, which are asked side by side.

    A cloud that is down or cannot rent is passed over while another answers. With no `needs`, a
    market lists its largest machines, which is what a model is fitted to.
    """

    def ask(cloud: Cloud) -> list[Offer]:
        if check_keys:
            cloud.account()
        return search_cloud(cloud, wanted, needs or Needs(largest_first=True))

    clouds = _open_usable(wanted)
    with ThreadPoolExecutor(len(clouds)) as pool:
        answers = {name: pool.submit(ask, cloud) for name, cloud in clouds.items()}
    offers: list[Offer] = []
    failures: list[NoCloudAnswer | CloudRefusal] = []
    keyless = [name for name in wanted.clouds if name not in clouds]
    notes = [f"{name} is left out: it has no credentials." for name in keyless]
    for name, answer in answers.items():
        try:
            offers += answer.result()
        except (NoCloudAnswer, CloudRefusal) as error:
            log_swallowed(error)
            failures.append(error)
            notes.append(f"{name} is left out. {error}")
    if len(failures) == len(clouds):
        first, *others = failures
        for other in others:
            first.note(str(other))
        raise first
    if warn and notes:
        warn(" ".join(notes))
    return memory.without_bad_hosts(offers, memory.list_avoided())


def search_cloud(cloud: Cloud, wanted: MachineSpec, needs: Needs) -> list[Offer]:
    """Return one cloud's offers. A market spends no rows on hosts that were given back."""
    return cloud.search(wanted, replace(needs, avoided_hosts=memory.avoided_hosts(cloud.info.name)))


def needs_of(plan: Plan) -> Needs:
    """Return the least that any machine for the plan has, so that a market can filter by it."""
    from llamalift.provision.routes.forecast import least_cuda

    gpus = 0 if plan.engine.backend == "cpu" else len(plan.engine.rpc) or plan.machine.gpu_count
    needed = need(plan.models, Capacity(name="any", gpu_mib=(None,) * gpus))
    on_cards = 0 if plan.engine.rpc else sum(needed.gpus)
    rents_container = any(row.rents_containers for row in plan.machine.cloud_rows)
    return Needs(
        # To the GiB, so that similar plans share a search. Just above it, as many cards end there.
        gpu_mib=(on_cards - 1) // 1024 * 1024 + 1 if on_cards else 0,
        ram_mib=needed.ram // 1024 * 1024,
        disk_gb=size_disk(plan),
        cuda=least_cuda(plan) if rents_container else None,
        hours=plan.guard.max_hours,
    )


def with_download(plan: Plan, offer: Offer) -> Offer:
    """Return the offer with what the plan has it download, where its link or its price counts."""
    from llamalift.provision.routes.forecast import forecast

    if not (offer.link_mbit or offer.download_price):
        return offer
    total = model_transfer_bytes(plan)
    with suppress(LlamaliftError):  # the ranking says why no route serves it
        total += engine_bytes(plan, forecast(plan, offer).route, offer) or 0
    return offer.model_copy(update={"download_gb": total / 1e9})


def rank_stock(plan: Plan, warn: Warn | None, *, check_keys: bool) -> list[Offer]:
    """Return the offers that fit the plan, the best first. With none, raise `NoStock`."""
    # An `up` with nothing to do does not need it.
    from llamalift.provision.routes.forecast import driver_risk, route_obstacle

    needs = needs_of(plan)
    listed = list_stock(plan.machine, warn, check_keys=check_keys, needs=needs)
    stock = [with_download(plan, offer) for offer in listed]
    require_models_reachable(plan)
    obstacle = partial(route_obstacle, plan)
    with memory.noting_avoided(plan.machine.clouds), _noting_needs(plan, needs):
        offers = rank_offers(plan, stock, plan.preferred_gpu, obstacle)
    if warn and (hint := cheaper_with_more_gpus(plan, stock, offers[0], obstacle)):
        warn(hint)
    offers = memory.rank_with_memory(offers, warn)
    if warn and (risk := driver_risk(plan, offers[0])):
        warn(risk)
    if warn and any(offer.private_host for offer in offers):
        warn(PRIVATE_HOST_WARNING)
    return offers


def keep_affordable(offers: list[Offer], agreed: float, max_price: float | None) -> list[Offer]:
    """Return the ranked offers that may be tried at the agreed price, or raise `NoStock`."""
    cheapest = min(offers, key=lambda offer: offer.price)
    if cheapest.price > agreed:
        raise NoStock(
            f"The cheapest machine that fits is now {cheapest}, which you have not agreed to. "
            "Run `llamalift up` again."
        )
    offers = [offer for offer in offers if offer.price <= agreed]
    limit = max_price or _DEAREST_FALLBACK * offers[0].price
    return [offer for offer in offers if offer.price <= limit]


def with_real_price(request: AcquireRequest, machine: Machine, status: Status) -> Machine:
    """Return a new machine with the price that is billed. Raise `TooDear` if that is too high.

    It may cost what it was offered for. With `max_price`, it may cost what any other offer might.
    """
    if machine.host_key or not (machine.offer and status.price and status.alive):
        return machine
    agreed = machine.price
    with suppress(BadInput):  # a launch that is only resumed has no agreement
        if limit := request.plan.machine.max_price:
            limit = min(limit, request.require_agreed(), request.intent.agreed_price or limit)
            agreed = max(agreed, limit)
    offer = machine.offer.model_copy(update={"price": status.price})
    # The cloud's figure may hold the disk, which was shown beside the offer's price.
    if status.price > agreed + disk_surcharge(offer) + _ROUNDING:
        raise TooDear(offer, agreed)
    return machine.model_copy(update={"offer": offer})


def with_real_region(request: AcquireRequest, machine: Machine, status: Status) -> Machine:
    """Return a new machine with the region where it has landed. Raise `BadHost` if it may not."""
    if machine.host_key or not (machine.offer and status.region) or status.region == machine.region:
        return machine
    if machine.volume or not request.plan.machine.allows_region(status.region):
        raise BadHost(f"its data centre is {status.region}, not {machine.region}")
    offer = machine.offer.model_copy(update={"region": status.region})
    return machine.model_copy(update={"offer": offer})


def await_stock(
    attempt: Callable[[], T],
    limit: float,
    report: Report,
    cancel: threading.Event | None = None,
    *,
    wait: bool,
) -> T:
    """Return what `attempt` does. With `wait`, repeat it for `limit` seconds while stock lacks."""
    failure: NoStock | NoCloudAnswer | None = None
    for waited in poll(limit if wait else 0, _LONGEST_PAUSE, cancel, first=2):
        try:
            return attempt()
        except (NoStock, NoCloudAnswer) as error:
            # An outage ends the first attempt, but not a long wait.
            if failure is None and isinstance(error, NoCloudAnswer):
                raise
            log_swallowed(error)
            failure = error
        if wait:
            report(Progress(f"waiting for stock, {duration(waited)}"))
    assert failure is not None
    raise failure


@contextmanager
def _noting_needs(plan: Plan, needs: Needs) -> Iterator[None]:
    """Have a `NoStock` of the block say which hosts a cloud of containers was not asked for."""
    wanted = plan.machine
    try:
        yield
    except NoStock as error:
        if names := [row.name for row in wanted.cloud_rows if row.rents_containers]:
            driver = f" whose driver runs CUDA {needs.cuda}" if needs.cuda else ""
            tier = wanted.tier or "verified"
            where = " and ".join(names)
            error.note(f"On {where}, only hosts of machine.tier {tier}{driver} count.")
            if advice := _advise_on_older_drivers(plan, needs):
                error.note(advice)
        raise


def _advise_on_older_drivers(plan: Plan, needs: Needs) -> str | None:
    """Name the route that older drivers run, if `auto` has left them out for its image's sake."""
    from llamalift.provision.routes.forecast import least_cuda

    if plan.engine.install != "auto" or not needs.cuda:
        return None
    engine = plan.engine.model_copy(update={"install": "prebuilt"})
    least = least_cuda(plan.model_copy(update={"engine": engine}))
    if least and cuda.number(least) < cuda.number(needs.cuda):
        return f"With engine.install: prebuilt, drivers from CUDA {least} on will do."
    return None


def _open_usable(wanted: MachineSpec) -> dict[str, Cloud]:
    """Return the clouds that have credentials. A stack's only cloud may show offers without."""
    clouds = {name: open_cloud(name) for name in wanted.clouds}
    if len(clouds) == 1:
        return clouds
    usable = {name: cloud for name, cloud in clouds.items() if cloud.has_key()}
    if not usable:
        keys = "; ".join(f"{cloud.info.key_name} for {name}" for name, cloud in clouds.items())
        raise BadInput("None of the stack's clouds has credentials.", remedy=f"Set one of: {keys}.")
    return usable
