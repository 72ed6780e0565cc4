"""Which of a resource's inputs Pulumi is to show as changed. Unless told, it prints them all."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, Literal

from llamalift.infra.provider.base import Properties

Kind = Literal["ADD", "DELETE", "UPDATE"]

_NO_CAUSE = {
    "fitted",
    "origin",
    "locations",
    "draft_place",
    "vision_place",
    "lora_places",
    "preferred_gpu",
    "preferred_install",
    "preferred_version",
}
"""The fields of a plan that never cause a change."""


def changed_paths(old: Properties, new: Properties) -> dict[str, Kind]:
    """Return the path of each input that differs, as Pulumi spells it, and how it differs."""
    found = dict(_compare(old, new, ""))
    # A model's shape follows from its files, so it shows only where `lock` has changed it alone.
    found = {path: kind for path, kind in found.items() if ".shape." not in path} or found
    # A preview knows nothing of a machine that is to change. Its id stands for the rest.
    if "machine" in found:
        found["machine.id"] = found.pop("machine")
    return found


def _compare(old: Any, new: Any, path: str) -> Iterator[tuple[str, Kind]]:
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in (old.keys() | new.keys()) - _NO_CAUSE:
            yield from _compare(old.get(key), new.get(key), f"{path}.{key}" if path else key)
    elif _holds_sections(old) and _holds_sections(new):
        for index, (before, after) in enumerate(zip_longest(old, new)):
            yield from _compare(before, after, f"{path}[{index}]")
    elif old is None:
        yield path, "ADD"
    elif new is None:
        yield path, "DELETE"
    else:
        yield path, "UPDATE"


def _holds_sections(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, dict) for each in value)
