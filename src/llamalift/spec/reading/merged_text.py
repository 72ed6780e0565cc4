"""A merged stack file as it may be shown: as data and as YAML, without its secrets."""

import io
import os
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, LiteralScalarString

from llamalift.debug import HIDDEN, redact
from llamalift.spec.reading.tree import Entry, Key, unlisted
from llamalift.spec.reading.variables import API_KEY, escape, is_source
from llamalift.spec.sections.server import VARIABLE
from llamalift.spec.source import without_secrets

_NAME = r"\$(?:\w+|\{\w+\})"
# A query, a login or a header that only names variables holds no secret itself.
_ONLY_NAMES = re.compile(
    rf"\?(?:(?:[\w.-]+=)?{_NAME}&?)+(?![^\s'\"])"
    rf"|(?<=://)(?:(?:[\w.-]+|{_NAME}):)?{_NAME}@"
    rf"|(?:Bearer|Basic) {_NAME}"
)


def show_data(entry: Entry, key: Key = (), *, folder: Path | None = None) -> Any:
    """Return the entry as data. With `folder`, each value has a comment with its file and line."""
    if isinstance(entry.value, str):
        return _as_yaml(_shown_text(entry, entry.value, key))
    if entry.value is None:
        return None
    shown: CommentedMap | CommentedSeq
    inner: dict[Any, Entry]
    if isinstance(entry.value, list):
        inner = dict(enumerate(entry.value))
        shown = CommentedSeq(show_data(each, key, folder=folder) for each in entry.value)
    else:
        inner = {name: each for name, each in entry.value.items() if each.value is not None}
        shown = CommentedMap((n, show_data(e, (*key, n), folder=folder)) for n, e in inner.items())
    for place, each in inner.items():
        is_one_line = isinstance(each.value, str) and "\n" not in each.value
        if folder and is_one_line:
            shown.yaml_add_eol_comment(_describe_origin(each, folder), place, column=0)
    return shown


def show_text(root: Entry, folder: Path) -> str:
    """Return the stack file that says the same, with where each value is from, seen from there."""
    yaml = YAML()
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.width = 1 << 30
    stream = io.StringIO()
    yaml.dump(show_data(root, folder=folder), stream)
    return stream.getvalue()


def _describe_origin(entry: Entry, folder: Path) -> str:
    file = " ".join(os.path.relpath(entry.origin.file, folder).split())
    return ", ".join([f"{file}:{entry.origin.line}", *(f"${name}" for name in entry.variables)])


def _shown_text(entry: Entry, text: str, key: Key) -> str:
    """Return a value with a secret as the variable that it came from, or else as [hidden]."""
    typed = re.sub(r"(\$\{\w+):-[^{}]*", r"\1", entry.typed or text)
    if unlisted(key) == API_KEY:
        return typed if VARIABLE.fullmatch(typed.strip()) else HIDDEN
    is_plain_source = is_source(key) and without_secrets(text) == text
    if is_plain_source or not _has_secret(text):
        return escape(key, text)
    # An address may begin with a variable.
    if entry.typed and not _has_secret(typed if "://" in typed else f"https://{typed}"):
        return typed
    return escape(key, redact(text))


def _has_secret(text: str) -> bool:
    rest = _ONLY_NAMES.sub("", text)
    return redact(rest) != rest


def _as_yaml(text: str) -> object:
    """Return a value that YAML writes so that it is read as that text."""
    if re.fullmatch(r"[1-9][0-9]{0,14}|0", text):
        return int(text)
    if re.fullmatch(r"(?:[1-9][0-9]{0,6}|0)\.[0-9]{1,4}|true|false", text):
        return YAML().load(text)  # keeps the zero of 1.50
    if re.fullmatch(r"(?:[ -~]*[!-~])?", text):
        return text
    if re.fullmatch(r"[!-~][ -~\n]*", text) and not re.search(r"(?m) $|\n\n\Z", text):
        return LiteralScalarString(text)
    return DoubleQuotedScalarString(text)
