"""Telling a file that is only a base of others from a stack that can be brought up."""

from pathlib import Path

from llamalift.debug import suppress
from llamalift.errors import BadInput
from llamalift.spec.reading.bases import read_merged, read_with_bases
from llamalift.spec.reading.limits import read_text
from llamalift.spec.reading.tree import EXTENDS, Entry


def find_mere_bases(folder: Path) -> set[str]:
    """Return the names of the folder's files that others extend, and that are no whole stack."""
    bases = {base for files in _list_bases(folder).values() for base in files}
    if not bases:
        return set()
    names = set()
    for path in folder.glob("*.y*ml"):
        with suppress(BadInput):
            if path.resolve() in bases and not is_whole_stack(read_merged(path).root):
                names.add(path.stem)
    return names


def find_extending_stacks(base: Path) -> list[str]:
    """Return the names of the stacks beside a file that extend it."""
    users = {name for name, files in _list_bases(base.parent).items() if base.resolve() in files}
    return sorted(users - find_mere_bases(base.parent))


def _list_bases(folder: Path) -> dict[str, set[Path]]:
    """Return the bases of each stack in the folder that has some, and that can be read."""
    bases = {}
    for path in folder.glob("*.y*ml"):
        with suppress(BadInput):
            if path.is_file() and EXTENDS in (text := read_text(path)):
                bases[path.stem] = {
                    each.resolve() for each in read_with_bases(text, path).files[1:]
                }
    return bases


def is_whole_stack(root: Entry) -> bool:
    """Return whether a file has what every stack needs: a cloud, and each model's source."""
    machine, models = root.get("machine"), root.get("models")
    cloud = machine.get("cloud") if machine else None
    if not (cloud and cloud.value and models and models.value):
        return False
    return all(isinstance(each.value, str) or each.text_of("source") for each in models.items())
