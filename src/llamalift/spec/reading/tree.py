"""The values of a stack file, each with the place where it was written."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from llamalift.spec.fields import Section, section_in
from llamalift.spec.stack import Spec

EXTENDS = "extends"
"""The key that names a base. It is gone once the files are merged, so `Spec` does not have it."""
EXTENDS_MEANS = "The stack file that this one is merged over, such as base for stacks/base.yaml."

Key = tuple[str | int, ...]


@dataclass(frozen=True)
class Origin:
    """A line of a file."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Entry:
    """A value: text, a list, keys, or None for a key that is left empty."""

    value: "str | list[Entry] | dict[str, Entry] | None"
    origin: Origin
    merged_over: tuple[Origin, ...] = ()
    """Where the bases have this section or list, if they add to it."""
    typed: str | None = None
    """The text with its variables, if they have been put in."""
    problem: str | None = None
    """Why the value cannot be used. It is no mistake if another file overrides the value."""

    @property
    def variables(self) -> list[str]:
        """The names of the variables that have been put in."""
        return list(dict.fromkeys(re.findall(r"(?<!\$)\$\{(\w+)", self.typed or "")))

    def get(self, name: str) -> "Entry | None":
        """Return the entry of one of this section's keys, if it has that key."""
        return self.value.get(name) if isinstance(self.value, dict) else None

    def text_of(self, name: str) -> str:
        """Return the text of one of this section's keys. It is empty for anything else."""
        entry = self.get(name)
        return entry.value.strip() if entry and isinstance(entry.value, str) else ""

    def items(self) -> list["Entry"]:
        """Return a list's items. Any other value stands for a list of one."""
        if self.value is None:
            return []
        return self.value if isinstance(self.value, list) else [self]

    def walk(self, key: Key = ()) -> Iterator[tuple[Key, "Entry"]]:
        """Yield this entry and all within it, each with its key."""
        yield key, self
        if isinstance(self.value, dict):
            for name, entry in self.value.items():
                yield from entry.walk((*key, name))
        elif isinstance(self.value, list):
            for index, entry in enumerate(self.value):
                yield from entry.walk((*key, index))

    def nearest(self, key: Key) -> "Entry":
        """Return the entry at that key, or else the nearest one that would hold it."""
        found = self
        for part in key:
            if isinstance(part, str):
                if not (inner := found.get(part)):
                    break
                found = inner
            # A model that is given without its list has no index in the file.
            elif isinstance(found.value, list) and part < len(found.value):
                found = found.value[part]
        return found

    def plain(self, key: Key = ()) -> Any:
        """Return the value as plain data, without the keys that are left at their default."""
        if isinstance(self.value, list):
            return [entry.plain((*key, index)) for index, entry in enumerate(self.value)]
        if not isinstance(self.value, dict):
            return self.value
        # An empty key or section means its default, but a misspelt one is still a mistake.
        known = keys_at(key)
        return {
            name: entry.plain((*key, name))
            for name, entry in self.value.items()
            if entry.value is not None or name not in known
        }


def unlisted(key: Key) -> tuple[str, ...]:
    """Return a key's names, without its places in lists."""
    return tuple(part for part in key if isinstance(part, str))


def keys_at(key: Key) -> list[str]:
    """Return the keys that the section at this place takes; none if no section is there."""
    section: type[Section] = Spec
    for name in unlisted(key):
        field = section.model_fields.get(name)
        inner = section_in(field.annotation) if field else None
        if inner is None:
            return []
        section = inner
    return list(section.model_fields)
