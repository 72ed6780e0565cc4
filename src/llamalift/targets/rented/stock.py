"""What the stack's clouds have in stock, which of it may be rented, and waiting for more."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from llamalift.clouds import open_cloud
from llamalift.clouds.protocol import Cloud, CloudRefusal, NoCloudAnswer
from llamalift.debug import log_swallowed
from llamalift.errors import BadInput
from llamalift.plan.offers import NoStock, cheaper_with_more_gpus, rank_offers
from llamalift.plan.plan import Plan
from llamalift.spec.sections.machine import MachineSpec
from llamalift.targets.bad_hosts import memory
from llamalift.targets.polling import poll
from llamalift.targets.protocol import require_models_reachable
from llamalift.targets.values import Warn
from llamalift.values.machine import Offer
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


def list_stock(wanted: MachineSpec, warn: Warn | None = None, *, check_keys: bool) -> list[Offer]:
    """Return the offers of all the stack's clouds, which are asked side by side.

    A cloud that is down or cannot rent is passed over while another answers.
    """

    def ask(cloud: Cloud) -> list[Offer]:
        if check_keys:
            cloud.account()
        return cloud.offers(wanted)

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


def rank_stock(plan: Plan, warn: Warn | None, *, check_keys: bool) -> list[Offer]:
    """Return the offers that fit the plan, the best first. With none, raise `NoStock`."""
    # An `up` with nothing to do does not need it.
    from llamalift.provision.routes.forecast import driver_risk, route_obstacle

    stock = list_stock(plan.machine, warn, check_keys=check_keys)
    require_models_reachable(plan)
    obstacle = partial(route_obstacle, plan)
    with memory.noting_avoided(plan.machine.clouds):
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
