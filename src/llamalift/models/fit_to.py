"""The machine that a stack's `auto` and `max` are fitted to."""

import shutil
from collections.abc import Callable, Sequence
from functools import cache

from llamalift.models.resolve import FitTarget
from llamalift.onhost.system import limits
from llamalift.plan.offers import (
    NoStock,
    describe_unlisted_regions,
    is_wanted,
    offer_capacity,
    require_gpu_name,
)
from llamalift.plan.sizing.capacity import card_capacity
from llamalift.spec.fields import BadKey
from llamalift.spec.stack import Spec
from llamalift.values.catalog.gpus import MEMORY_MIB, is_amd, suggest_gpu
from llamalift.values.facts import Capacity
from llamalift.values.lock import LockedModel
from llamalift.values.machine import Offer


def fit_target_of(
    spec: Spec, offers: Callable[[], Sequence[Offer]], locks: Sequence[LockedModel] = ()
) -> FitTarget:
    """Return the named card, or else the largest machine that the stack may rent."""
    machine = spec.machine
    name = "cpu" if spec.engine.backend == "cpu" else f"{machine.gpus} x {machine.gpu}"
    if (
        name != "cpu"
        and machine.gpus != "auto"
        and (named := card_capacity(machine.gpu, machine.gpus))
    ):
        # By the card and not its spelling, so that `a6000` for `RTX A6000` changes no lock. But a
        # lock from before the card was in the table holds the spelling.
        fitted = [lock.fitted.machine.partition(" beside ")[0] for lock in locks if lock.fitted]
        return FitTarget(name if name in fitted else named.name, lambda: named)
    if machine.kind.has_offers:
        return FitTarget(name, cache(lambda: _largest_offer(spec, offers())))
    return FitTarget(name, cache(lambda: _own_host(spec)))


def _largest_offer(spec: Spec, offers: Sequence[Offer]) -> Capacity:
    machine = spec.machine
    cpu = spec.engine.backend == "cpu"
    require_gpu_name(machine.gpu, offers)
    limit = machine.max_price or float("inf")
    stock = [offer for offer in offers if is_wanted(machine, offer) and offer.price <= limit]
    stock = [offer for offer in stock if cpu or not is_amd(offer.gpu)]
    if not stock:
        price = f" at ${limit:.2f} an hour or less" if machine.max_price else ""
        count = "such GPUs" if machine.gpus == "auto" else f"{machine.gpus} GPU(s)"
        error = NoStock(
            f"No machine with {count} is in stock on {machine.where}{price}, so "
            "`:auto` and a context of max have nothing to fit to. Raise max_price, name "
            "machine.gpu, or try again later."
        )
        error.note(describe_unlisted_regions(machine, offers) or "")
        raise error
    if cpu:
        best = max(stock, key=lambda offer: (offer.ram_gb or 0, -offer.price))
    else:
        best = max(stock, key=lambda offer: (offer.gpus * offer.gpu_mib, -offer.price))
    return offer_capacity(best, spec.engine)


def _own_host(spec: Spec) -> Capacity:
    """Return the memory of this computer. That of another host is not known, which is an error."""
    machine, engine = spec.machine, spec.engine
    on_cpu = engine.backend == "cpu" or engine.rpc or not shutil.which("nvidia-smi")
    no_card_counts = machine.gpu == "auto" or engine.backend == "cpu"
    if machine.kind.is_this_computer and on_cpu and no_card_counts:
        return Capacity(name="this computer", gpu_mib=(), ram_mib=limits.memory_mib())
    if engine.backend == "cpu":
        raise BadKey(
            "engine.backend",
            "`:auto` and a context of max need memory to fit to, and the host's is not known "
            "beforehand. Write a quantisation and a number of tokens.",
        )
    if machine.gpus == "auto":
        raise BadKey(
            "machine.gpus",
            "`:auto` and a context of max need GPUs to fit to, and the host's are not known "
            "beforehand. Write their number, and name the card in gpu.",
        )
    unknown = ""
    if machine.gpu != "auto":
        unknown = f"{machine.gpu} is not a known GPU. {suggest_gpu(machine.gpu, list(MEMORY_MIB))} "
    raise BadKey(
        "machine.gpu",
        f"{unknown}`:auto` and a context of max need a GPU to "
        "fit to. Name the host's card, such as rtx-4090, or its memory, such as 24gb.",
    )
