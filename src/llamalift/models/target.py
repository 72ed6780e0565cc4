"""The machine that a stack's `auto` and `max` are fitted to."""

import os
import shutil
from collections.abc import Callable, Sequence
from functools import cache

from llamalift.errors import suggest
from llamalift.models.resolve import Target
from llamalift.plan.offers import NoStock, is_wanted, offer_room, require_gpu_name
from llamalift.plan.room import card_room
from llamalift.spec.fields import BadKey
from llamalift.spec.stack import Spec
from llamalift.values.gpus import MEMORY_MIB
from llamalift.values.machine import Offer
from llamalift.values.room import Room


def target_of(spec: Spec, offers: Callable[[], Sequence[Offer]]) -> Target:
    machine = spec.machine
    name = "cpu" if spec.engine.backend == "cpu" else f"{machine.gpus} x {machine.gpu}"
    named = name != "cpu" and card_room(machine.gpu, machine.gpus)
    if named:
        # By the card and not its spelling, so that `a6000` for `RTX A6000` changes no lock.
        return Target(named.name, lambda: named)
    return Target(name, cache(lambda: _largest(spec, offers()) if machine.rented else _own(spec)))


def _largest(spec: Spec, offers: Sequence[Offer]) -> Room:
    machine, cpu = spec.machine, spec.engine.backend == "cpu"
    require_gpu_name(machine.gpu, offers)
    limit = machine.max_price or float("inf")
    stock = [o for o in offers if is_wanted(machine, o) and o.price <= limit]
    if not stock:
        price = f" at ${limit:.2f} an hour or less" if machine.max_price else ""
        raise NoStock(
            f"{machine.where} has no machine with {machine.gpus} GPU(s) in stock{price}, so "
            "`:auto` and a context of max have nothing to fit to. Raise max_price, name "
            "machine.gpu, or try again later."
        )
    best = max(stock, key=lambda offer: (offer.ram_gb or 0 if cpu else offer.gpu_mib, -offer.price))
    return offer_room(best, spec.engine)


def _own(spec: Spec) -> Room:
    machine, engine = spec.machine, spec.engine
    on_cpu = engine.backend == "cpu" or engine.rpc or not shutil.which("nvidia-smi")
    if machine.cloud == "local" and on_cpu and (machine.gpu == "auto" or engine.backend == "cpu"):
        ram = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return Room(name="this computer", gpu_mib=(), ram_mib=ram >> 20)
    if engine.backend == "cpu":
        raise BadKey(
            "engine.backend",
            "`:auto` and a context of max need memory to fit to, and the host's is not known "
            "beforehand. Write a quantisation and a number of tokens.",
        )
    unknown = f"{machine.gpu} is not a GPU that we know. {suggest(machine.gpu, MEMORY_MIB)} "
    raise BadKey(
        "machine.gpu",
        f"{unknown if machine.gpu != 'auto' else ''}`:auto` and a context of max need a GPU to "
        "fit to. Name the host's card, such as rtx-4090, or its memory, such as 24gb.",
    )
