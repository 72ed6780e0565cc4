"""Following `extends` from a stack file to its last base."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from llamalift.errors import BadInput, suggest
from llamalift.spec.reading.limits import MAX_BASES, Tally, read_text
from llamalift.spec.reading.merge import merge
from llamalift.spec.reading.mistakes import Mistakes
from llamalift.spec.reading.reader import read_entries
from llamalift.spec.reading.tree import EXTENDS, Entry
from llamalift.spec.reading.variables import put_in_variables

_ENDINGS = (".yaml", ".yml")


@dataclass(frozen=True)
class Merged:
    """A stack file over its bases, with the variables put in."""

    root: Entry
    files: list[Path]
    """The stack's own comes first."""
    mistakes: Mistakes
    """Those of a file as a whole, such as a repeated key. A value's own is its `problem`."""


def read_merged(path: Path) -> Merged:
    """Return the file at `path`, merged over its bases."""
    return read_with_bases(read_text(path), path)


def read_with_bases(text: str, path: Path) -> Merged:
    """Return the text of the file at `path`, merged over its bases."""
    tally = Tally(str(path))
    mistakes = Mistakes()
    project = _project_folder(path)
    files = [path]
    layers = []
    while True:
        layer = read_entries(text, str(files[-1]), tally, mistakes)
        layers.append(layer := put_in_variables(layer, project, tally))
        named = layer.get(EXTENDS)
        if named is None or named.value is None:
            break
        try:
            files.append(_find_base(named, files, project))
            text = read_text(files[-1])
        except BadInput as error:
            mistakes.add(named.origin, (EXTENDS,), str(error))
            raise mistakes.as_error() from None
        tally.subject = f"{path}, with its bases,"
    return Merged(_merge_all(layers, Tally(tally.subject), mistakes), files, mistakes)


def _merge_all(layers: list[Entry], tally: Tally, mistakes: Mistakes) -> Entry:
    *owns, root = map(_without_extends, layers)
    if not owns:
        return root
    if not isinstance(root.value, dict):
        mistakes.add(root.origin, (), "a base holds a stack file's keys, such as machine:.")
    for own in reversed(owns):
        root = merge(root, own, Tally(tally.subject))
    for key, entry in root.walk():
        tally.add_value(len(key))
        if isinstance(entry.value, str):
            tally.add_characters(len(entry.value))
    return root


def _without_extends(layer: Entry) -> Entry:
    keys = {} if layer.value is None else layer.value
    if not isinstance(keys, dict):
        return layer
    return replace(layer, value={name: each for name, each in keys.items() if name != EXTENDS})


def _find_base(named: Entry, files: list[Path], project: Path) -> Path:
    """Return the file that the last of `files` extends, or raise with the reason."""
    name, *others = named.items() or [named]
    if others or not isinstance(name.value, str):
        raise BadInput("name one file, as in extends: base. That one may extend another.")
    if name.problem:
        raise BadInput(name.problem)
    base = _locate(name.value.strip(), [files[-1].parent, files[0].parent, project])
    if any(os.path.realpath(base) == os.path.realpath(each) for each in files):
        circle = " extends ".join(each.name for each in [*files, base])
        raise BadInput(f"{circle}, which is a circle. Remove one extends.")
    if len(files) > MAX_BASES:
        raise BadInput(f"{files[0].name} has more than {MAX_BASES} bases. Join some of them.")
    return base


def _locate(name: str, folders: list[Path]) -> Path:
    """Return the first file of that name in the folders, whether or not it has its ending."""
    spelt = os.path.expanduser(name.replace("\\", "/"))
    names = [spelt] if spelt.endswith(_ENDINGS) else [spelt + ending for ending in _ENDINGS]
    # A bare name is a stack's. In the project's folder it could be Pulumi.yaml.
    for folder in folders if "/" in spelt else folders[:2]:
        found = [folder / each for each in names if os.path.isfile(folder / each)]
        if len(found) > 1:
            raise BadInput(f"both {found[0]} and {found[1].name} exist. Keep one.")
        if found:
            return found[0]
    stems = sorted(each.stem for each in folders[0].glob("*.y*ml"))
    raise BadInput(f"there is no file {folders[0] / names[0]}. {suggest(Path(spelt).stem, stems)}")


def _project_folder(path: Path) -> Path:
    """Return the folder from which a stack file's relative paths start."""
    folders = path.absolute().parents
    return next((each for each in folders if os.path.isfile(each / "Pulumi.yaml")), path.parent)
