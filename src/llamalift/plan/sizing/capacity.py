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
    """MiB, margins included."""

    gpus: tuple[int, ...]
    ram: int


def card_capacity(name: str, gpus: int) -> Capacity | None:
    """So many of a card that we know, in a machine of which nothing else is known."""
    card = find_gpu(name)
    return card and Capacity(name=f"{gpus} x {card[0]}", gpu_mib=(card[1],) * gpus)


def usage_in(model: ModelPlan, room: Capacity) -> Usage:
    sizes = [mib or 0 for mib in room.gpu_mib]
    return usage(model, sizes if all(sizes) else [1] * len(sizes))


def loaded_at_once(models: Sequence[ModelPlan]) -> int:
    """Return how many of a stack's models are in memory together. llama-cpp-python holds one."""
    return 1 if models[0].bindings else models[0].at_once or len(models)


def need(models: Sequence[ModelPlan], room: Capacity) -> Need:
    """Return what the models cannot do without. The caches in RAM take only what is left."""
    usages = [usage_in(model, room) for model in models]
    at_once = loaded_at_once(models)

    def heaviest(sizes: Iterable[int]) -> int:
        return sum(sorted(sizes, reverse=True)[:at_once])

    def on_gpu(n: int) -> int:
        # Each model has a process of its own, which the driver charges for.
        sizes = (each.gpus[n].total_mib for each in usages)
        return heaviest(mib + DRIVER_MIB for mib in sizes if mib) or DRIVER_MIB

    return Need(
        gpus=tuple(on_gpu(n) + MARGIN_MIB for n in range(len(room.gpu_mib))),
        ram=heaviest(each.host.total_mib for each in usages) + SYSTEM_MIB,
    )


def disk_bytes(models: Sequence[ModelPlan]) -> int:
    """A file that two models share is stored once."""
    files = (file for model in models for part in model.parts for file in part.host_files())
    return sum({file["path"]: file["size"] for file in files}.values())


def shortage(models: Sequence[ModelPlan], room: Capacity) -> str | None:
    """What the room has too little of, in words."""
    needed = need(models, room)
    heaviest = max(models, key=lambda model: sum(need([model], room).gpus) or model.size)
    subject = f"{heaviest.alias} at {heaviest.context:,} tokens"
    if (others := (models[0].at_once or 1) - 1) > 0:
        subject += f", loaded with {others} more model{'s' * (others > 1)},"
    pairs = [(mib, have) for mib, have in zip(needed.gpus, room.gpu_mib, strict=True) if have]
    if any(mib > have for mib, have in pairs):
        mib, have = sum(needed.gpus), sum(have for _, have in pairs)
        where, there = "", room.name
        if mib <= have:
            mib, have = max(pairs, key=lambda pair: pair[0] - pair[1])
            where, there = " on one of its GPUs", f"that one of {room.name}"
        bound = "" if heaviest.locked.shape.known else "up to "
        return f"{subject} needs {bound}{_gib(mib)} GiB{where}; {there} has {_gib(have)}"
    if room.ram_mib and needed.ram > room.ram_mib:
        return (
            f"{subject} needs {_gib(needed.ram)} GiB of RAM; {room.name} has {_gib(room.ram_mib)}"
        )
    if room.disk_bytes is not None and (disk := disk_bytes(models)) > room.disk_bytes:
        return (
            f"{heaviest.alias} needs {size(disk)} of disk; {room.name} has "
            f"{size(room.disk_bytes)} for models"
        )
    return None


def _gib(mib: int) -> str:
    return f"{mib / 1024:.1f}"


card_room = card_capacity  # TRANSITION
