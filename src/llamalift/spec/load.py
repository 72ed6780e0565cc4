"""Reading a stack file over its bases, with every mistake reported at its file and line."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from llamalift.debug import suppress
from llamalift.errors import BadInput
from llamalift.spec.fields import BadKey
from llamalift.spec.reading.bases import Merged, read_merged, read_with_bases
from llamalift.spec.reading.limits import Tally
from llamalift.spec.reading.mere_bases import find_extending_stacks, is_whole_stack
from llamalift.spec.reading.mistakes import Mistakes
from llamalift.spec.reading.reader import read_entries
from llamalift.spec.reading.tree import Entry, unlisted
from llamalift.spec.stack import Spec

T = TypeVar("T", bound=BaseModel)


def load_spec(path: Path) -> Spec:
    """Read a stack file, and raise all of its mistakes at once."""
    merged = read_merged(path)
    try:
        return _validate(Spec, merged.root, merged.mistakes)
    except BadInput as error:
        if not is_whole_stack(merged.root) and (users := find_extending_stacks(path)):
            error.note(f"{path.stem} is only a base. These stacks extend it: {', '.join(users)}.")
        raise


def parse_spec(text: str, name: str) -> Spec:
    """Read the text of a stack file. Messages call it `name`, and its base lies beside that."""
    merged = read_with_bases(text, Path(name))
    return _validate(Spec, merged.root, merged.mistakes)


def parse_as(kind: type[T], text: str, name: str) -> T:
    """Read a text that holds sections of a stack file. It has no base and no variables."""
    mistakes = Mistakes()
    return _validate(kind, read_entries(text, name, Tally(name), mistakes), mistakes)


def load_sections(kind: type[T], path: Path) -> T:
    """Read only those sections of a stack file that `kind` has.

    So a command that needs no others works although one of their variables is not set.
    """
    merged = read_merged(path)
    root = merged.root
    if isinstance(root.value, dict):
        # An unknown key stays, since it may be one of those sections, misspelt.
        others = Spec.model_fields.keys() - kind.model_fields.keys()
        root = replace(root, value={n: each for n, each in root.value.items() if n not in others})
    return _validate(kind, root, merged.mistakes)


def names_setting(path: Path, key: str) -> bool:
    """Return whether a stack file sets a key such as machine.protect, and not to off.

    No other key is looked at, so their variables need not be set.
    """
    entry: Entry | None = read_merged(path).root
    for name in key.split("."):
        entry = entry.get(name) if entry else None
    if entry is None or entry.problem or not entry.value:
        return False
    with suppress(ValidationError):
        return TypeAdapter(bool).validate_python(entry.plain())
    return True


def load_merged(path: Path) -> Merged:
    """Return a stack file over its bases, once it has proved to have no mistake."""
    load_spec(path)
    return read_merged(path)


@contextmanager
def at_lines(path: Path) -> Iterator[None]:
    """Give a key that proves wrong within the block its place in the stack file or a base."""
    try:
        yield
    except BadKey as error:
        root = read_merged(path).root
        wanted = tuple(error.key.split("."))
        found = {each.origin: key for key, each in root.walk() if unlisted(key) == wanted}
        mistakes = Mistakes()
        if len(found) == 1:
            mistakes.add_at(root, found.popitem()[1], error.reason)
        else:
            # Among several models, the section's own line is better than a wrong one.
            section = root.nearest(wanted)
            files = {origin.file for origin in found}
            origins = [
                each for each in (section.origin, *section.merged_over) if each.file in files
            ]
            first, *others = origins or [section.origin]
            more = [f"{each}: {error.key}: it is also set here." for each in others]
            mistakes.add(first, wanted, error.reason, *more)
        located = mistakes.as_error(error.remedy)
        for note in error.notes:
            located.note(note)
        raise located from None
    except BadInput as error:
        if error.setting:
            _note_lines(error, read_merged(path))
        raise


def _note_lines(error: BadInput, merged: Merged) -> None:
    """Say where the text behind an error stands, if that could be any of several files."""
    if len(merged.files) == 1:
        return
    for key, entry in merged.root.walk():
        if entry.value == error.setting and key[-1] != "alias":
            error.note(f"{entry.origin}: {'.'.join(unlisted(key))}: it is named here.")


def _validate(kind: type[T], root: Entry, mistakes: Mistakes) -> T:
    """Return the entries as a `kind`, or raise its mistakes together with those found before."""
    for key, entry in root.walk():
        if entry.problem:
            mistakes.add(entry.origin, key, entry.problem)
    try:
        checked = kind.model_validate({} if root.value is None else root.plain())
    except ValidationError as error:
        mistakes.add_refusals(root, error)
    if mistakes:
        mistakes.add_misspelt_gpu(root)
        raise mistakes.as_error()
    return checked
