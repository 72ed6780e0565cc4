"""The flags of llama-server that read a file, and the names of files in their values.

Paths that the server writes (--lookup-cache-dynamic, --slot-save-path, --log-prompts-dir) and
folders (--media-path, --video-ffmpeg-dir) are the host's own, and are not among them.
"""

import csv
import io
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal

from llamalift.spec.arguments import TEXT_FLAGS

FileKind = Literal["template", "grammar", "json", "control vector", "lookup cache"]

ON_HOST = "host:"
"""Before a path, it says that the file is the machine's own, and is not sent."""

# Without their dashes, of which a router takes any number.
_KINDS: dict[str, FileKind] = {
    "chat-template-file": "template",
    "grammar-file": "grammar",
    **dict.fromkeys(("jf", "json-schema-file", "ui-config-file", "webui-config-file"), "json"),
    **dict.fromkeys(("control-vector", "control-vector-scaled"), "control vector"),
    **dict.fromkeys(("lcs", "lookup-cache-static"), "lookup cache"),
}


def flag_name(word: str) -> str:
    """Return a flag without its dashes, as llama.cpp reads it. Another word gives nothing."""
    return word.lstrip("-").replace("_", "-") if word.startswith("-") else ""


def files_in(words: Sequence[str]) -> dict[str, FileKind]:
    """Return each file that the arguments name, as it is written, with its kind."""
    found: dict[str, FileKind] = {}

    def note(name: str, kind: FileKind) -> str:
        found[name] = kind
        return name

    rename_files(words, note)
    return found


def rename_files(words: Sequence[str], rename: Callable[[str, FileKind], str]) -> list[str]:
    """Return the arguments with another name for each file that they name."""
    renamed = list(words)
    for index in _value_places(words):
        renamed[index] = _rename_within(flag_name(words[index - 1]), words[index], rename)
    return renamed


def without_file_flags(words: Sequence[str]) -> list[str]:
    """Return the arguments less each flag that reads a file, and its value."""
    dropped = {place for index in _value_places(words) for place in (index - 1, index)}
    return [word for index, word in enumerate(words) if index not in dropped]


def _value_places(words: Sequence[str]) -> list[int]:
    """Return the indices of the words that name files. A missing value is another check's."""
    return [
        index
        for index, (flag, value) in enumerate(pairwise(words), 1)
        if flag_name(flag) in _KINDS
        and not value.startswith("-")
        and not (index > 1 and words[index - 2] in TEXT_FLAGS)
    ]


def _rename_within(flag: str, value: str, rename: Callable[[str, FileKind], str]) -> str:
    kind = _KINDS[flag]
    if kind != "control vector":
        return rename(value, kind)
    # These take several files as a row of CSV, each perhaps as FILE:SCALE.
    items = next(csv.reader([value]))
    renamed = []
    for item in items:
        name, colon, scale = item.rpartition(":")
        if not (flag.endswith("-scaled") and colon):
            name, colon, scale = item, "", ""
        renamed.append(rename(name, kind) + colon + scale)
    if renamed == items:
        return value
    row = io.StringIO()
    csv.writer(row, lineterminator="").writerow(renamed)
    return row.getvalue()
