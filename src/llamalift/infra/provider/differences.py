"""Which of a resource's inputs Pulumi is to show as changed. Unless told, it prints them all."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, Literal

from llamalift.infra.provider.base import Properties

Kind = Literal["ADD", "DELETE", "UPDATE"]

# These follow from what is shown, or never cause a change.
_UNSHOWN = {
    "shape",
    "fitted",
    "origin",
    "locations",
    "draft_place",
    "vision_place",
    "preferred_gpu",
    "preferred_install",
    "preferred_version",
}


def changed_paths(old: Properties, new: Properties) -> dict[str, Kind]:
    """Return the path of each input that differs, as Pulumi spells it, and how it differs."""
    found = dict(_compare(old, new, ""))
    # A preview knows nothing of a machine that is to change. Its id stands for the rest.
    if "machine" in found:
        found["machine.id"] = found.pop("machine")
    return found


def _compare(old: Any, new: Any, path: str) -> Iterator[tuple[str, Kind]]:
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in (old.keys() | new.keys()) - _UNSHOWN:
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
