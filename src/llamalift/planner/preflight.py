"""The checks that come before anything is rented or erased."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial

from llamalift.errors import BadInput, LlamaliftError
from llamalift.plan.job import why_another
from llamalift.plan.offers import NoStock, cheaper_with_more_gpus, misfit, rank
from llamalift.plan.plan import Plan
from llamalift.plan.server.build_flags import doubtful_flags
from llamalift.storage import mirror
from llamalift.storage.bucket import Item
from llamalift.targets.rented.stock import in_stock
from llamalift.targets.slurm import sbatch
from llamalift.targets.slurm.commands import Refusal
from llamalift.targets.slurm.session import login_host, survey
from llamalift.values.job import Site
from llamalift.values.machine import Machine, Offer

REPLACE_VARIABLE = "LLAMALIFT_REPLACE"
PRICE_VARIABLE = "LLAMALIFT_AGREED_PRICE"
# With no max_price, how many times the first choice's price a later one may cost.
_DEAREST_FALLBACK = 3


@contextmanager
def before_renting() -> Iterator[None]:
    try:
        yield
    except LlamaliftError as error:
        error.note("Nothing was rented.")
        raise


def preflight(
    plan: Plan, warn: Callable[[str], None] | None = None, *, agreed: float = math.inf
) -> list[Offer]:
    """The offers that may be rented, in the order to try them; none if nothing is rented.

    `agreed` is the dearest price that the user has agreed to.
    """
    if plan.job:
        checked_offers(plan)
    if not plan.machine.rented:
        return []
    offers = checked_offers(plan, True, warn)
    if warn:
        # The other cautions come after the user has agreed, and this one may change their mind.
        for doubt in doubtful_flags(plan):
            warn(f"warning: {doubt}")
    agreed = min(agreed, float(os.environ.get(PRICE_VARIABLE) or "inf"))
    cheapest = min(offers, key=lambda offer: offer.price)
    if cheapest.price > agreed:
        raise NoStock(
            f"The cheapest machine that fits is now {cheapest}, which you have not agreed to. "
            "Run `llamalift up` again."
        )
    offers = [offer for offer in offers if offer.price <= agreed]
    limit = plan.machine.max_price or _DEAREST_FALLBACK * offers[0].price
    return [offer for offer in offers if offer.price <= limit]


def checked_offers(
    plan: Plan, check_keys: bool = False, warn: Callable[[str], None] | None = None
) -> list[Offer]:
    """Every offer that will do, once all else that can be checked beforehand has been."""
    from llamalift.provision.routes.published import expected_engine

    offers = ranked_offers(plan, check_keys, warn)
    if offers:
        expected_engine(plan, offers[0])
    return offers


def ranked_offers(
    plan: Plan, check_keys: bool = False, warn: Callable[[str], None] | None = None
) -> list[Offer]:
    """Return the same offers, without asking whether the engine is published."""
    # An `up` with nothing to do needs none of these.
    from llamalift.models.resolve import check_access
    from llamalift.plan.routes.forecast import driver_risk, route_obstacle

    stock = in_stock(plan.machine, check_keys, warn) if plan.machine.rented else []
    if plan.cache.bucket:
        Item(plan.cache.bucket).require_bucket()
    for part in (part for model in plan.models for part in model.parts):
        # What the bucket has outlives its source.
        if not all(mirror.copy_of(plan, part, file) for file in part.locked.files):
            check_access(part)
    if plan.job:
        check_job(plan)
    if not plan.machine.rented:
        return []
    obstacle = partial(route_obstacle, plan)
    offers = rank(plan, stock, plan.preferred_gpu, obstacle)
    if warn and (hint := cheaper_with_more_gpus(plan, stock, offers[0], obstacle)):
        warn(hint)
    if warn and (risk := driver_risk(plan, offers[0])):
        warn(risk)
    return offers


def check_job(plan: Plan, in_turn: bool = False) -> tuple[Site, str]:
    """Have Slurm say whether it would take the job. Returns the site, and its kinds of GPU."""
    assert plan.job is not None
    asked = plan.job.allocation
    with closing(login_host(plan.machine.login, plan.timeouts.connect)) as host:
        slurm, site = survey(host, asked)
        gres = slurm.gres(asked.partition) if asked.gpu else ""
        options = sbatch.options(plan.job, "test", "/", gres)
        try:
            slurm.test(options, sbatch.script((), ["true"]), in_turn)
        except Refusal as error:
            # Slurm seldom says which of these is too much.
            raise Refusal(f"{error} The job asked for {plan.job}.") from None
    return site, gres


def why_replace(machine: Machine, plan: Plan) -> str | None:
    """A new price is no reason, nor is a new model that still fits."""
    if machine.offer:
        if machine.cloud == "aws" and machine.subnet != plan.machine.subnet:
            return f"it is in {machine.subnet or 'a default subnet'}"
        if machine.image != plan.machine.image_on(machine.cloud):
            return f"its image is {machine.image or 'the default one'}"
        return misfit(plan, machine.offer)
    if machine.cloud != plan.machine.cloud:
        return f"it is on {machine.cloud}, not {plan.machine.where}"
    if str(machine.address) != str(wanted := plan.machine.login):
        return f"the stack now names {wanted}"
    return why_another(machine.job.plan, plan.job) if machine.job and plan.job else None


def require_consent(machine: Machine, reason: str, plan: Plan) -> None:
    if machine.protect or plan.machine.protect:
        raise BadInput(
            f"The stack no longer suits {machine}: {reason}. It is protected, so it is not "
            "replaced. Undo the change; or first remove machine.protect alone, and run "
            f"`llamalift up -s {machine.stack}`."
        )
    if os.environ.get(REPLACE_VARIABLE) != "1":
        loss = "erases its disk" if machine.offer else "removes our files from it"
        loss = "cancels the job, and queues another" if machine.job else loss
        raise BadInput(
            f"The stack no longer suits {machine}: {reason}. Replacing the machine {loss}. To go "
            f"ahead, run `llamalift up --replace` ({REPLACE_VARIABLE}=1 for plain Pulumi)."
        )
