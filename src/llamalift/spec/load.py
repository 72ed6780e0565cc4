"""Reading a stack file, with every mistake reported at its line."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from llamalift.debug import redact
from llamalift.errors import BadInput, nearest_word, suggest
from llamalift.spec.arguments import without_comments
from llamalift.spec.document import Document, has_curly_quotes, without_noise
from llamalift.spec.fields import BadKey, Section, section_in
from llamalift.spec.stack import Spec
from llamalift.text import decode_typed
from llamalift.values.catalog.gpus import MEMORY_MIB, find_gpu, nearest_gpu

MAX_BYTES = 256 * 1024
MAX_VALUES = 10_000
MAX_DEPTH = 20
MAX_CHARACTERS = 2_000_000
_LIST_DASH = re.compile(r"[\u2010-\u2015\u2022] ")
_SCRIPTS = (("hooks", "local"), ("hooks", "remote"))

Key = tuple[str | int, ...]
T = TypeVar("T", bound=BaseModel)


def load_spec(path: Path) -> Spec:
    """Read a stack file, and raise all of its mistakes at once."""
    return parse_spec(read_text(path), str(path))


@contextmanager
def at_lines(path: Path) -> Iterator[None]:
    """Give a key that proves wrong within the block its place in the stack file."""
    try:
        yield
    except BadKey as error:
        reader = _Reader(read_text(path), str(path))
        wanted = tuple(error.key.split("."))
        keys = [key for key in reader.lines if _unlisted(key) == wanted]
        # Among several models, the section's own line is better than a wrong one.
        reader.complain(keys[0] if len(keys) == 1 else wanted, error.reason)
        located = BadInput(reader.problems[-1][1], remedy=error.remedy)
        for note in error.notes:
            located.note(note)
        raise located from None


def read_text(path: Path) -> str:
    """Return the text of a file that is no larger than a stack file may be."""
    try:
        with path.open("rb") as file:
            return as_text(file.read(MAX_BYTES + 1), str(path))
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None


def as_text(content: bytes, name: str) -> str:
    """Decode the content of the file `name`, unless it is larger than a stack file may be."""
    if len(content) > MAX_BYTES:
        raise BadInput(f"{name} is larger than a stack file may be ({MAX_BYTES // 1024} KiB).")
    return decode_typed(content)


def parse_spec(text: str, name: str) -> Spec:
    """Read the text of a stack file. Messages call it `name`."""
    return parse_as(Spec, text, name)


def parse_as(kind: type[T], text: str, name: str) -> T:
    """Read the text of a stack file, or of a file that holds some of its sections."""
    reader = _Reader(text, name)
    data = reader.data
    try:
        spec = kind.model_validate({} if data is None else data)
    except ValidationError as error:
        details = error.errors()
        meant = _meant(details)
        listed: set[Key] = set()
        for detail in details:
            if _would_list_keys(detail):
                section = _unlisted(detail["loc"][:-1])
                if section in listed:
                    reader.complain(detail["loc"], "unknown key.")
                    continue
                listed.add(section)
            # A key that is missing only because it is misspelt is reported at its line.
            if not (detail["type"] == "missing" and detail["loc"] in meant):
                reader.complain(detail["loc"], explain_error(detail))
    if reader.problems:
        _check_gpu(reader, data)
        raise BadInput("\n".join(problem for _, problem in sorted(set(reader.problems))))
    return spec


def _check_gpu(reader: "_Reader", data: Any) -> None:
    """Complain of a GPU's name that looks misspelt.

    Only the cloud can rule a name out, so this is done only beside other errors.
    """
    machine = data.get("machine") if isinstance(data, dict) else None
    name = str(machine.get("gpu") or "auto").lower() if isinstance(machine, dict) else "auto"
    if name != "auto" and not find_gpu(name) and (near := nearest_gpu(name, sorted(MEMORY_MIB))):
        reader.complain(("machine", "gpu"), f"{name} is not a known GPU. Did you mean {near}?")


class _Reader:
    """Turns YAML into plain data, keeping each scalar as typed: 12.10 must not become 12.1."""

    def __init__(self, text: str, name: str) -> None:
        self.name = name
        self.document = Document(text, name)
        self.lines: dict[Key, int] = {}
        self.problems: list[tuple[int, str]] = []
        self._values = self._characters = 0
        self.data = self._read(self.document.root, ())

    def _read(self, node: Node | None, key: Key) -> Any:
        self._count(node, len(key))
        if node is None or str(node.tag).endswith(":null"):
            return None
        self.lines.setdefault(key, node.start_mark.line + 1)
        if isinstance(node, ScalarNode):
            return self._scalar(node, key)
        if isinstance(node, MappingNode):
            return self._mapping(node, key)
        return [self._read(item, (*key, index)) for index, item in enumerate(node.value)]

    def _count(self, node: Node | None, depth: int) -> None:
        self._values += 1
        if self._values > MAX_VALUES or depth > MAX_DEPTH:
            raise BadInput(
                f"{self.name} holds more than {MAX_VALUES:,} values, or nests deeper than "
                f"{MAX_DEPTH}. Check its aliases."
            )
        if isinstance(node, ScalarNode):
            self._characters += node.end_mark.index - node.start_mark.index
        if self._characters > MAX_CHARACTERS:
            raise BadInput(
                f"{self.name} holds more than {MAX_CHARACTERS:,} characters once its aliases are "
                "written out. Use fewer."
            )

    def _scalar(self, node: ScalarNode, key: Key) -> str:
        names = _unlisted(key)
        if names in _SCRIPTS:
            if has_curly_quotes(node):
                self.complain(key, "to a shell, curly quotes are letters. Use straight ones.")
            return self.document.exact(node)
        if node.style == ">" and names and names[-1].endswith("_args"):
            # Once the lines are folded into one, nothing shows where a comment ends.
            lines = without_noise(self.document.block(node, "|"))
            if without_comments(lines) != lines:
                return lines
        return self.document.text(node)

    def _mapping(self, node: MappingNode, key: Key) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, (name_node, value_node) in self._entries(node, key, len(key)).items():
            self.lines[(*key, name)] = name_node.start_mark.line + 1
            found[name] = self._read(value_node, (*key, name))
        # An empty key or section means its default, but a misspelt one is still a mistake.
        known = _keys_at(key)
        return {k: v for k, v in found.items() if v is not None or k not in known}

    def _entries(self, node: MappingNode, key: Key, depth: int) -> dict[str, tuple[Node, Node]]:
        """Return a mapping's own entries, over those that `<<` merges in."""
        own: dict[str, tuple[Node, Node]] = {}
        merged: dict[str, tuple[Node, Node]] = {}
        for name_node, value_node in node.value:
            line = name_node.start_mark.line + 1
            if str(name_node.tag).endswith(":merge"):
                self.lines[(*key, "<<")] = line
                merged = self._merged(value_node, key, depth + 1) | merged
                continue
            self._characters += name_node.end_mark.index - name_node.start_mark.index
            name = self.document.text(name_node) if isinstance(name_node, ScalarNode) else "?"
            if name in own:
                self.lines[(*key, name)] = line
                first = own[name][0].start_mark.line + 1
                self.complain((*key, name), f"already set on line {first}. Keep one.")
            own[name] = name_node, value_node
        return merged | own

    def _merged(self, node: Node, key: Key, depth: int) -> dict[str, tuple[Node, Node]]:
        """Return the entries of a mapping or a list of them, of which the first one wins."""
        merged: dict[str, tuple[Node, Node]] = {}
        for each in node.value if isinstance(node, SequenceNode) else [node]:
            self._count(each, depth)
            if not isinstance(each, MappingNode):
                self.complain((*key, "<<"), "only keys can be merged. Name them, as in <<: *base.")
                continue
            for name, entry in self._entries(each, key, depth).items():
                if merged.setdefault(name, entry) is not entry:
                    self._count(None, depth)
        return merged

    def complain(self, key: Key, reason: str) -> None:
        # A model given without its list has no index in the file.
        unlisted = _unlisted(key)
        nearest = [key, unlisted, *(key[:end] for end in range(len(key) - 1, -1, -1))]
        line = next((self.lines[near] for near in nearest if near in self.lines), 1)
        where = f"{'.'.join(unlisted)}: " if unlisted else ""
        # A reason may quote what was typed, and that may be an address with a token.
        reasons = [redact(f"{where}{each}") for each in reason.split("\n")]
        text = "\n".join(f"{self.name}:{line}: {each}" for each in reasons)
        self.problems.append((line, text))


def _unlisted(key: Key) -> tuple[str, ...]:
    return tuple(part for part in key if isinstance(part, str))


def _meant(details: list[ErrorDetails]) -> set[Key]:
    """Return the keys that the unknown ones are taken to be misspellings of."""
    unknown = (each for each in details if each["type"] == "extra_forbidden")
    guesses = ((each["loc"][:-1], _nearest_key(each["loc"])) for each in unknown)
    return {(*section, guess) for section, guess in guesses if guess}


def _would_list_keys(detail: ErrorDetails) -> bool:
    """Return whether an error is explained by the list of all of its section's keys."""
    if detail["type"] != "extra_forbidden" or _LIST_DASH.match(str(detail["loc"][-1])):
        return False
    return _nearest_key(detail["loc"]) is None


def _nearest_key(unknown: Key) -> str | None:
    if _LIST_DASH.match(str(unknown[-1])):
        return None
    return nearest_word(str(unknown[-1]), _keys_at(unknown[:-1]))


def _keys_at(key: Key) -> list[str]:
    """Return the keys that the section at this place takes; none if no section is there."""
    section: type[Section] = Spec
    for name in _unlisted(key):
        field = section.model_fields.get(name)
        inner = section_in(field.annotation) if field else None
        if inner is None:
            return []
        section = inner
    return list(section.model_fields)


def explain_error(detail: ErrorDetails) -> str:
    """Return one of pydantic's errors in the words of a stack file."""
    kind = detail["type"]
    typed = detail["input"]
    if kind == "extra_forbidden" and _LIST_DASH.match(str(detail["loc"][-1])):
        return "start each item of a list with a plain hyphen, not a dash or a bullet."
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
    if kind == "tuple_type":
        return "expected a list here. Start each item with -."
    if kind == "model_type":
        return f"expected indented keys here, such as {_keys_at(detail['loc'])[0]}:."
    reason = re.sub(r"^(Input|String|Value) should|, unable to .*", "", detail["msg"])
    shown = typed if isinstance(typed, str | int) and len(str(typed)) < 40 else "it"
    return f"{shown or 'it'} should{reason}."
