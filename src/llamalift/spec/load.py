"""Reading a stack file, with every mistake reported at its line."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from llamalift.errors import BadInput, suggest
from llamalift.spec.fields import BadKey
from llamalift.spec.stack import Spec
from llamalift.values.gpus import MEMORY_MIB, find, suggest_gpu

MAX_BYTES = 256 * 1024
MAX_VALUES = 10_000
MAX_DEPTH = 20

Key = tuple[str | int, ...]
T = TypeVar("T", bound=BaseModel)


def load_spec(path: Path) -> Spec:
    return parse_spec(read_text(path), str(path))


@contextmanager
def at_lines(path: Path) -> Iterator[None]:
    """Give a key that proves wrong within the block its place in the stack file."""
    try:
        yield
    except BadKey as error:
        reader = _Reader(str(path))
        reader.read(_compose(read_text(path), reader.name), ())
        wanted = tuple(error.key.split("."))
        keys = [key for key in reader.lines if _unlisted(key) == wanted]
        # Among several models, the section's own line is better than a wrong one.
        reader.complain(keys[0] if len(keys) == 1 else wanted, error.reason)
        # What was added to the message on its way here stays.
        added = str(error).partition(error.reason)[2]
        raise BadInput(reader.problems[-1][1] + added) from None


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return as_text(file.read(MAX_BYTES + 1), str(path))
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None


def as_text(content: bytes, name: str) -> str:
    if len(content) > MAX_BYTES:
        raise BadInput(f"{name} is larger than a stack file may be ({MAX_BYTES // 1024} KiB).")
    return decode(content)


def parse_spec(text: str, name: str) -> Spec:
    return parse_as(Spec, text, name)


def parse_as(kind: type[T], text: str, name: str) -> T:
    """A stack file, or a file that holds some of its sections."""
    reader = _Reader(name)
    data = reader.read(_compose(text, name), ())
    try:
        spec = kind.model_validate({} if data is None else data)
    except ValidationError as error:
        details = error.errors()
        for detail in details:
            if not _is_misspelt(detail, details):
                reader.complain(detail["loc"], explain(detail))
    if reader.problems:
        _check_gpu(reader, data)
        raise BadInput("\n".join(problem for _, problem in sorted(set(reader.problems))))
    return spec


def _check_gpu(reader: "_Reader", data: Any) -> None:
    """Only the cloud can rule a name out, so a near miss is mentioned only beside other errors."""
    machine = data.get("machine") if isinstance(data, dict) else None
    name = str(machine.get("gpu") or "auto").lower() if isinstance(machine, dict) else "auto"
    hint = suggest_gpu(name, sorted(MEMORY_MIB))
    if name != "auto" and not find(name) and hint.startswith("Did you mean"):
        reader.complain(("machine", "gpu"), f"{name} is not a GPU that we know. {hint}")


def decode(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", errors="replace")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252", errors="replace")


def _compose(text: str, name: str) -> Node | None:
    # Text copied from a web page is indented with no-break spaces, or stands between fences.
    text = re.sub(r"\r\n?", "\n", text).replace("\N{NO-BREAK SPACE}", " ")
    text = re.sub(r"(?m)[ \t]+$|^```\w*", "", text)
    try:
        node: Node | None = YAML(typ="safe", pure=True).compose(text)
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        remedy = (
            "Use spaces in place of tabs."
            if "\\t" in str(error.problem)
            else "Check the indentation, and put quotes around text that holds ': ' or ' #'."
        )
        raise BadInput(f"{name}:{line}: this is not YAML ({error.problem}). {remedy}") from None
    except (YAMLError, RecursionError):
        raise BadInput(f"{name} is not a YAML text file. Save it as UTF-8 text.") from None
    return node


class _Reader:
    """Turns YAML into plain data, keeping each scalar as typed: 12.10 must not become 12.1."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.lines: dict[Key, int] = {}
        self.problems: list[tuple[int, str]] = []
        self.count = 0

    def read(self, node: Node | None, key: Key) -> Any:
        self.count += 1
        if self.count > MAX_VALUES or len(key) > MAX_DEPTH:
            raise BadInput(
                f"{self.name} holds more than {MAX_VALUES:,} values, or nests deeper than "
                f"{MAX_DEPTH}. Check its aliases."
            )
        if node is None or str(node.tag).endswith(":null"):
            return None
        self.lines.setdefault(key, node.start_mark.line + 1)
        if isinstance(node, SequenceNode):
            return [self.read(item, (*key, index)) for index, item in enumerate(node.value)]
        if isinstance(node, MappingNode):
            return self._mapping(node, key)
        return node.value

    def _mapping(self, node: MappingNode, key: Key) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name_node, value_node in node.value:
            name = name_node.value if isinstance(name_node.value, str) else "?"
            inner = (*key, name)
            first = self.lines.get(inner)
            self.lines[inner] = name_node.start_mark.line + 1
            if name in found:
                self.complain(inner, f"already set on line {first}. Keep one.")
            found[name] = self.read(value_node, inner)
        # An empty key or section means its default, but a misspelt one is still a mistake.
        known = _keys_at(key)
        return {k: v for k, v in found.items() if v is not None or k not in known}

    def complain(self, key: Key, reason: str) -> None:
        # A model given without its list has no index in the file.
        unlisted = _unlisted(key)
        nearest = [key, unlisted, *(key[:end] for end in range(len(key) - 1, -1, -1))]
        line = next((self.lines[near] for near in nearest if near in self.lines), 1)
        where = f"{'.'.join(unlisted)}: " if unlisted else ""
        text = "\n".join(f"{self.name}:{line}: {where}{each}" for each in reason.split("\n"))
        self.problems.append((line, text))


def _unlisted(key: Key) -> tuple[str, ...]:
    return tuple(part for part in key if isinstance(part, str))


def _is_misspelt(detail: ErrorDetails, details: list[ErrorDetails]) -> bool:
    """Whether a key is missing only because it is misspelt, which is reported at its line."""
    return detail["type"] == "missing" and any(
        other["loc"][:-1] == detail["loc"][:-1]
        and explain(other).endswith(f"Did you mean {detail['loc'][-1]}?")
        for other in details
    )


def _keys_at(key: Key) -> list[str]:
    section: type[BaseModel] = Spec
    for name in _unlisted(key):
        field = section.model_fields.get(name)
        types = (field.annotation, *get_args(field.annotation)) if field else ()
        inner = [t for t in types if hasattr(t, "model_fields")]
        if not inner:
            return []
        section = inner[0]  # type: ignore[assignment]
    return list(section.model_fields)


def explain(detail: ErrorDetails) -> str:
    kind, typed = detail["type"], detail["input"]
    if kind == "extra_forbidden":
        return f"unknown key. {suggest(str(detail['loc'][-1]), _keys_at(detail['loc'][:-1]))}"
    if kind == "missing":
        return "missing. Add it."
    if kind == "literal_error":
        valid = re.findall(r"'([^']+)'", detail["ctx"]["expected"])
        return f"{typed} is not supported. {suggest(str(typed), valid)}"
    if kind == "value_error":
        return str(detail["ctx"]["error"])
    if kind == "string_type":
        return "expected one value here. Put quotes around text that holds ': ' or starts with [."
    if kind == "model_type":
        return f"expected indented keys here, such as {_keys_at(detail['loc'])[0]}:."
    reason = re.sub(r"^(Input|String|Value) should|, unable to .*", "", detail["msg"])
    shown = typed if isinstance(typed, str | int) and len(str(typed)) < 40 else "it"
    return f"{shown or 'it'} should{reason}."
