"""The disk and RAM that converting and quantising take, for a while, beside what is served."""

from collections.abc import Iterable
from dataclasses import dataclass

from llamalift.plan.part import Part
from llamalift.plan.plan import Plan
from llamalift.plan.sizing.capacity import disk_bytes
from llamalift.values.facts import Capacity
from llamalift.values.progress import size

CONVERTER_BYTES = 1_500_000_000
"""The environment of llama.cpp's script, with its downloads."""
QUANTISER_BYTES = 1_000_000_000
"""That of conda-forge's llama-quantize, which a route without its own gets."""
MAKE_ELSEWHERE = (
    "Name a GGUF file of the model, or download the source and name its path, so that this "
    "computer does the work."
)


@dataclass(frozen=True)
class ConversionNeed:
    """What carrying out some recipes takes."""

    disk_bytes: int
    """Beside their results: the sources, the 16-bit files and the tools."""
    ram_bytes: int


def conversion_need(parts: Iterable[Part]) -> ConversionNeed:
    """Return what making these parts takes. Their files wait together, and they take turns."""
    disk = ram = converter = quantiser = 0
    for part in {part.key: part for part in parts}.values():
        if not (recipe := part.locked.recipe):
            continue
        disk += recipe.scratch_bytes + (recipe.extra.file.size if recipe.extra else 0)
        if part.origin != "file":  # which is read where it lies
            disk += part.source_size
        ram = max(ram, recipe.ram_bytes)
        if recipe.scripts:
            converter = CONVERTER_BYTES
        if recipe.scratch_bytes or not recipe.scripts:
            quantiser = QUANTISER_BYTES
    return ConversionNeed(disk + converter + quantiser, ram)


def conversion_shortage(plan: Plan, capacity: Capacity) -> str | None:
    """Return what a machine lacks to make the plan's models, in words, or None if nothing."""
    if not (parts := plan.parts_made_on_machine):
        return None
    needed = conversion_need(parts)
    if capacity.ram_mib and needed.ram_bytes > capacity.ram_mib << 20:
        part = max(parts, key=lambda each: conversion_need([each]).ram_bytes)
        return (
            f"{_describe_work(part)} needs up to {size(needed.ram_bytes)} of RAM; "
            f"{capacity.name} has {size(capacity.ram_mib << 20)}"
        )
    served = disk_bytes(plan.models)
    if capacity.disk_bytes is not None and served + needed.disk_bytes > capacity.disk_bytes:
        part = max(parts, key=lambda each: conversion_need([each]).disk_bytes)
        return (
            f"{_describe_work(part)} needs {size(needed.disk_bytes)} of disk beside the "
            f"{size(served)} that is served; {capacity.name} has {size(capacity.disk_bytes)} for "
            "models"
        )
    return None


def _describe_work(part: Part) -> str:
    return f"{'converting' if part.locked.scripts else 'quantising'} {part.locked.source}"
