"""The checks that come before anything is rented or erased."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from llamalift.clouds import open_cloud
from llamalift.errors import BadInput, LlamaliftError
from llamalift.plan.offers import misfit, rank
from llamalift.plan.plan import Plan
from llamalift.storage import mirror
from llamalift.storage.bucket import Item
from llamalift.values.machine import Address, Machine, Offer

REPLACE_VARIABLE = "LLAMALIFT_REPLACE"
PRICE_VARIABLE = "LLAMALIFT_AGREED_PRICE"


@contextmanager
def before_renting() -> Iterator[None]:
    try:
        yield
    except LlamaliftError as error:
        error.args = (f"{error}\nNothing was rented.",)
        raise


def preflight(plan: Plan) -> list[Offer]:
    """The offers that will do, best first; none for a machine that is not rented."""
    if not plan.machine.rented:
        return []
    open_cloud(plan.machine.cloud).account()
    offers = checked_offers(plan)
    agreed = float(os.environ.get(PRICE_VARIABLE) or "inf")
    cheapest = min(offers, key=lambda offer: offer.price)
    if cheapest.price > agreed:
        raise LlamaliftError(
            f"The cheapest machine that fits is now {cheapest}, which you have not agreed to. "
            "Run `llamalift up` again."
        )
    return [offer for offer in offers if offer.price <= agreed]


def checked_offers(plan: Plan) -> list[Offer]:
    """All of those checks that need no key to the cloud."""
    # An `up` with nothing to do needs none of these.
    from llamalift.models.resolve import check_access
    from llamalift.plan.forecast import route_obstacle
    from llamalift.project.published import require_published

    if plan.cache.bucket:
        Item(plan.cache.bucket).require_bucket()
    for part in (part for model in plan.models for part in model.parts):
        # What the bucket has outlives its source.
        if not all(mirror.copy_of(plan, part, file) for file in part.locked.files):
            check_access(part)
    if not plan.machine.rented:
        return []
    in_stock = open_cloud(plan.machine.cloud).offers()
    offers = rank(plan, in_stock, plan.preferred_gpu, partial(route_obstacle, plan))
    require_published(plan, offers[0])
    return offers


def own_address(plan: Plan) -> Address | None:
    wanted = plan.machine
    if wanted.host is None:
        return None
    return Address(host=wanted.host, port=wanted.port, user=wanted.user, key_file=wanted.key_file)


def why_replace(machine: Machine, plan: Plan) -> str | None:
    """A new price is no reason, nor is a new model that still fits."""
    if machine.offer:
        return misfit(plan, machine.offer)
    if machine.cloud != plan.machine.cloud:
        return f"it is on {machine.cloud}, not {plan.machine.cloud}"
    wanted = own_address(plan)
    return None if str(machine.address) == str(wanted) else f"the stack now names {wanted}"


def require_consent(machine: Machine, reason: str) -> None:
    if os.environ.get(REPLACE_VARIABLE) != "1":
        loss = "erases its disk" if machine.offer else "removes our files from it"
        raise BadInput(
            f"The stack no longer suits {machine}: {reason}. Replacing the machine {loss}. To go "
            f"ahead, run `llamalift up --replace` ({REPLACE_VARIABLE}=1 for plain Pulumi)."
        )
