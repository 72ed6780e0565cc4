"""The text of the stack files that `serve` writes, and telling them from those that were edited."""

import io
import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from llamalift.debug import redact, suppress
from llamalift.errors import BadInput
from llamalift.files import fingerprint
from llamalift.spec.load import parse_spec
from llamalift.spec.reading.mistakes import explain_error
from llamalift.spec.reading.variables import escape, unescape
from llamalift.spec.source import UrlSource, parse_source
from llamalift.spec.stack import Spec

StackKeys = dict[str, str]
"""Values as they are typed, by dotted keys such as `models.context`. A list may be JSON.

There is one model.
"""

_FLAGS_BY_SECTION = {
    "machine": ("cloud", "host", "gpu", "gpus", "max_price", "region", "tier", "prefer"),
    "engine": ("install", "backend"),
    "server": ("port",),
    "models": (
        *("sha256", "quantize", "lora", "context", "parallel", "kv_type"),
        *("gpu_layers", "cpu_experts", "draft", "vision"),
    ),
    "guard": ("max_hours", "idle_minutes"),
}
FLAG_KEYS = {
    name: f"{section}.{name}" for section, names in _FLAGS_BY_SECTION.items() for name in names
}
"""The key that each flag or keyword of `serve` sets, in the order that a file has them."""

_HEADING = """\
# Written by `llamalift serve`, whose flags change it until you edit it. From then on it is yours,
# and `llamalift up` applies your changes. `llamalift schema --markdown` lists every key.
"""
_STAMP = "# serve: format 1, checksum "
_COMMENTS = {
    "machine.max_price": "USD an hour",
    "models.parallel": "requests served at once; more wait their turn",
    "models.kv": "with per_slot, each of them has the whole context",
    "guard.max_hours": "the machine is then stopped and its disk erased; see `llamalift extend`",
    "guard.enforce": "with host it stops itself, for which it may hold your cloud's key",
}


def name_flag(key: str) -> str:
    """Return what the command line calls a key of the stack file."""
    if key in ("models", "models.source"):
        return "MODEL"
    if key in FLAG_KEYS.values():
        return f"--{key.partition('.')[2].replace('_', '-')}"
    return key


def keys_of_flags(flags: Mapping[str, object]) -> StackKeys:
    """Return the keys that `serve`'s flags or keywords set. Other names are passed over."""
    given = {key: flags[name] for name, key in FLAG_KEYS.items() if flags.get(name) is not None}
    keys = flatten_keys(given)
    for key, text in keys.items():
        # A script's unset variable must not lift a limit such as --max-price.
        if not text.strip(" ,"):
            raise BadInput(f"{name_flag(key)} is empty.", remedy="Give it a value.")
    return keys


def flatten_keys(data: Mapping[str, Any], prefix: str = "") -> StackKeys:
    """Return sections of Python's or YAML's values as dotted keys. None resets a key."""
    keys: StackKeys = {}
    for name, value in data.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping):
            keys |= flatten_keys(value, f"{key}.")
        elif isinstance(value, list | tuple) and key == "machine.cloud":
            keys[key] = ", ".join(map(str, value))
        elif isinstance(value, list | tuple | bool):
            keys[key] = json.dumps(value, default=str)
        else:
            keys[key] = "" if value is None else str(value)
    return keys


def read_value(key: str, text: str) -> Any:
    """Return the list that a key's text holds as JSON, or else the text."""
    if text.startswith("[") and key != "models.alias":
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return text


def change_texts(key: str, text: str, change: Callable[[tuple[str, ...], str], str]) -> str:
    """Return a key's text after `change`, which gets a list's texts one by one with their keys."""

    def walk(names: tuple[str, ...], value: object) -> object:
        if isinstance(value, list):
            return [walk(names, each) for each in value]
        if isinstance(value, dict):
            return {name: walk((*names, name), each) for name, each in value.items()}
        return change(names, value) if isinstance(value, str) else value

    changed = walk(tuple(key.split(".")), read_value(key, text))
    return changed if isinstance(changed, str) else json.dumps(changed)


def write_text(keys: StackKeys) -> str:
    """Return a stack file with these keys. Its last line is a checksum of the others."""
    yaml = YAML()
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.width = 10_000
    stream = io.StringIO()
    escaped = {key: change_texts(key, text, escape) for key, text in keys.items()}
    yaml.dump(_nest(escaped), stream)
    text = _HEADING + stream.getvalue()
    return f"{text}{_STAMP}{fingerprint(text)}\n"


def read_keys(text: str) -> StackKeys | None:
    """Return the keys of a file that is as `serve` wrote it, or None for any other."""
    body, _, checksum = text.replace("\r\n", "\n").rpartition(_STAMP)
    if checksum.rstrip("\n") != fingerprint(body):
        return None
    data = YAML(typ="base").load(body)
    keys = flatten_keys({**data, "models": data["models"][0]})
    return {key: change_texts(key, value, unescape) for key, value in keys.items()}


def has_stamp(text: str) -> bool:
    """Return whether `serve` once wrote the file, whatever was done to it since."""
    return _STAMP in text


def check_keys(keys: StackKeys) -> Spec:
    """Return the spec of a file with these keys, or raise each mistake under its flag's name."""
    try:
        Spec.model_validate(_nest(keys, as_typed=True))
    except ValidationError as error:
        lines = []
        for detail in error.errors():
            key = ".".join(part for part in detail["loc"] if isinstance(part, str))
            lines.append(f"{name_flag(key)}: {explain_error(detail)}")
        if (
            isinstance(parse_source(keys["models.source"]), UrlSource)
            and "models.sha256" not in keys
        ):
            lines.append("Give a file's checksum with --sha256.")
        raise BadInput(redact("\n".join(lines))) from None
    return parse_spec(write_text(keys), "serve")


def _nest(keys: StackKeys, *, as_typed: bool = False) -> CommentedMap:
    """Return the keys in their sections, as YAML's own types unless they are wanted `as_typed`."""
    root = CommentedMap()
    for key in sorted(keys, key=_place_in_file):
        *sections, name = key.split(".")
        parent = root
        for section in sections:
            parent = parent.setdefault(section, CommentedMap())
            if not isinstance(parent, CommentedMap):
                raise BadInput(f"Both {section} and {key} are set.", remedy="Keep the second.")
        parent[name] = read_value(key, keys[key]) if as_typed else _as_yaml(key, keys[key])
        if key in _COMMENTS:
            parent.yaml_add_eol_comment(_COMMENTS[key], name, column=0)
    root["models"] = [root["models"]]
    return root


def _place_in_file(key: str) -> tuple[int, int, str]:
    sections = list(Spec.model_fields)
    section = key.partition(".")[0]
    names = ["models.source", *FLAG_KEYS.values()]
    return (
        sections.index(section) if section in sections else len(sections),
        names.index(key) if key in names else len(names),
        key,
    )


def _as_yaml(key: str, text: str) -> object:
    """Return a value that YAML writes as it was typed, with quotes only where they are needed."""
    if isinstance(items := read_value(key, text), list):
        return items
    if key == "machine.cloud" and "," in text:
        clouds = CommentedSeq(name.strip() for name in text.split(","))
        clouds.fa.set_flow_style()
        return clouds
    if re.fullmatch(r"[1-9][0-9]{0,17}|0", text):
        return int(text)
    if re.fullmatch(r"[0-9]+\.[0-9]+|true|false", text):
        return YAML().load(text)  # keeps the zero of 1.50
    # Unquoted, what a word processor may have put in is taken out again when the file is read.
    return text if text.isascii() else DoubleQuotedScalarString(text)
