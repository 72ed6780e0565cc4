"""Where a cell lies in the matrix, and how it is named."""

from collections.abc import Sequence

from llamalift.values.base import Value

# How each axis shows its value in a cell's name.
_AXES = {
    "gpu": "{}",
    "model": "{}",
    "alias": "as {}",
    "version": "{}",
    "kv_type": "KV {}",
    "draft": "draft {}",
}


class CellPlace(Value):
    """Where a cell lies in the matrix, in words that are safe to show."""

    gpu: str
    model: str
    alias: str | None
    version: str | None
    kv_type: str
    draft: str | None
    concurrency: int

    def columns(self, axes: Sequence[str]) -> list[str]:
        """Return its value on each axis and then its number of clients, for a table's row."""
        return [*(getattr(self, axis) or "none" for axis in axes), str(self.concurrency)]


Reasons = list[tuple[CellPlace, str]]
"""Cells that have no result, each with the reason."""


def varying_axes(places: Sequence[CellPlace]) -> list[str]:
    """Return the axes, concurrency aside, that it takes to tell these cells apart."""
    axes = [axis for axis in _AXES if len({getattr(place, axis) for place in places}) > 1]
    if len({(place.model, place.alias) for place in places}) == len({p.model for p in places}):
        axes = [axis for axis in axes if axis != "alias"]
    return axes or ["model"]


def series_name(place: CellPlace, axes: Sequence[str]) -> str:
    """Return the name of all cells that differ from this one only in their number of clients."""
    values = {axis: getattr(place, axis) for axis in axes}
    return ", ".join(
        _AXES[axis].format(value) if value else f"no {axis}" for axis, value in values.items()
    )


def cell_name(place: CellPlace, axes: Sequence[str]) -> str:
    """Return the name that tells a cell from the others."""
    return f"{series_name(place, axes)}, {count_of(place.concurrency, 'client')}"


def gpu_label(gpu: str, count: int) -> str:
    """Return a GPU's name, with the count if there are several."""
    return gpu if count == 1 else f"{count} x {gpu}"


def count_of(count: int, noun: str) -> str:
    """Return a count with its noun, which is plural above one."""
    return f"{count} {noun}s" if count > 1 else f"{count} {noun}"
