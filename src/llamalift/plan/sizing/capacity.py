"""Whether models fit a machine."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from llamalift.plan.model import ModelPlan
from llamalift.plan.sizing.memory import DRIVER_MIB, MARGIN_MIB, Usage, usage
from llamalift.values.catalog.gpus import find_gpu
from llamalift.values.facts import Capacity
from llamalift.values.progress import size

RESERVED_MIB = MARGIN_MIB + DRIVER_MIB
# The system and the server's own process.
SYSTEM_MIB = 1024


@dataclass(frozen=True)
class Need:
    """The MiB that models need on each GPU and in RAM, margins included."""

    gpus: tuple[int, ...]
    ram: int


def card_capacity(name: str, gpus: int) -> Capacity | None:
    """Return the capacity of so many of a named card, or None if the name means no card."""
    card = find_gpu(name)
    if card is None:
        return None
    slug, mib = card
    return Capacity(name=f"{gpus} x {slug}", gpu_mib=(mib,) * gpus)


def usage_in(model: ModelPlan, capacity: Capacity) -> Usage:
    """Return what a model takes on a machine. GPUs of unknown size get equal shares."""
    sizes = [mib or 0 for mib in capacity.gpu_mib]
    return usage(model, sizes if all(sizes) else [1] * len(sizes))


def loaded_at_once(models: Sequence[ModelPlan]) -> int:
    """Return how many of a stack's models are in memory together. llama-cpp-python holds one."""
    if models[0].bindings:
        return 1
    return models[0].at_once or len(models)


def need(models: Sequence[ModelPlan], capacity: Capacity) -> Need:
    """Return what the models cannot do without. The caches in RAM take only what is left."""
    usages = [usage_in(model, capacity) for model in models]
    at_once = loaded_at_once(models)

    def heaviest(sizes: Iterable[int]) -> int:
        return sum(sorted(sizes, reverse=True)[:at_once])

    def on_gpu(n: int) -> int:
        # Each model has a process of its own, which the driver charges for.
        sizes = (each.gpus[n].total_mib for each in usages)
        return heaviest(mib + DRIVER_MIB for mib in sizes if mib) or DRIVER_MIB

    return Need(
        gpus=tuple(on_gpu(n) + MARGIN_MIB for n in range(len(capacity.gpu_mib))),
        ram=heaviest(each.host.total_mib for each in usages) + SYSTEM_MIB,
    )


def disk_bytes(models: Sequence[ModelPlan]) -> int:
    """Return the size of the models' files. One that two models share is stored once."""
    files = (file for model in models for part in model.parts for file in part.host_files())
    return sum({file["path"]: file["size"] for file in files}.values())


def shortage(models: Sequence[ModelPlan], capacity: Capacity) -> str | None:
    """Return what the machine has too little of, in words, or None if the models fit."""
    needed = need(models, capacity)
    heaviest = max(models, key=lambda model: sum(need([model], capacity).gpus) or model.size)
    subject = f"{heaviest.alias} at {heaviest.context:,} tokens"
    if (others := (models[0].at_once or 1) - 1) > 0:
        noun = "models" if others > 1 else "model"
        subject += f", loaded with {others} more {noun},"
    pairs = [(mib, have) for mib, have in zip(needed.gpus, capacity.gpu_mib, strict=True) if have]
    if any(mib > have for mib, have in pairs):
        mib = sum(needed.gpus)
        have = sum(have for _, have in pairs)
        where = ""
        there = capacity.name
        if mib <= have:
            mib, have = max(pairs, key=lambda pair: pair[0] - pair[1])
            where = " on one of its GPUs"
            there = f"that one of {capacity.name}"
        bound = "" if heaviest.locked.shape.known else "up to "
        return f"{subject} needs {bound}{_gib(mib)} GiB{where}; {there} has {_gib(have)}"
    if capacity.ram_mib and needed.ram > capacity.ram_mib:
        return (
            f"{subject} needs {_gib(needed.ram)} GiB of RAM; {capacity.name} has "
            f"{_gib(capacity.ram_mib)}"
        )
    if capacity.disk_bytes is not None and (disk := disk_bytes(models)) > capacity.disk_bytes:
        return (
            f"{heaviest.alias} needs {size(disk)} of disk; {capacity.name} has "
            f"{size(capacity.disk_bytes)} for models"
        )
    return None


def _gib(mib: int) -> str:
    return f"{mib / 1024:.1f}"
