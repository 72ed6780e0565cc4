"""The text of the stack files that `serve` writes, and telling them from those that were edited."""

import io
import re
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from llamalift.debug import redact
from llamalift.errors import BadInput
from llamalift.files import fingerprint
from llamalift.spec.load import explain_error, parse_spec
from llamalift.spec.source import UrlSource, parse_source
from llamalift.spec.stack import Spec

StackKeys = dict[str, str]
"""Values as they are typed, by dotted keys such as `models.context`. There is one model."""

_FLAGS = (
    *("machine.cloud", "machine.host", "machine.gpu", "machine.gpus", "machine.max_price"),
    *("machine.region", "machine.prefer", "engine.install", "engine.backend", "server.port"),
    *("models.sha256", "models.context", "models.parallel", "models.kv_type"),
    *("models.gpu_layers", "models.cpu_experts", "models.draft", "models.vision"),
    *("guard.max_hours", "guard.idle_minutes"),
)
"""The keys that have a flag of their own name, in the order that a file has them."""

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
    if key in _FLAGS:
        return f"--{key.partition('.')[2].replace('_', '-')}"
    return key


def write_text(keys: StackKeys) -> str:
    """Return a stack file with these keys. Its last line is a checksum of the others."""
    yaml = YAML()
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.width = 10_000
    stream = io.StringIO()
    yaml.dump(_nest(keys), stream)
    text = _HEADING + stream.getvalue()
    return f"{text}{_STAMP}{fingerprint(text)}\n"


def read_keys(text: str) -> StackKeys | None:
    """Return the keys of a file that is as `serve` wrote it, or None for any other."""
    body, _, checksum = text.replace("\r\n", "\n").rpartition(_STAMP)
    if checksum.rstrip("\n") != fingerprint(body):
        return None
    data = YAML(typ="base").load(body)
    return _flatten({**data, "models": data["models"][0]})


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
        parent[name] = keys[key] if as_typed else _as_yaml(key, keys[key])
        if key in _COMMENTS:
            parent.yaml_add_eol_comment(_COMMENTS[key], name, column=0)
    root["models"] = [root["models"]]
    return root


def _place_in_file(key: str) -> tuple[int, int, str]:
    sections = list(Spec.model_fields)
    section = key.partition(".")[0]
    names = ["models.source", *_FLAGS]
    return (
        sections.index(section) if section in sections else len(sections),
        names.index(key) if key in names else len(names),
        key,
    )


def _as_yaml(key: str, text: str) -> object:
    """Return a value that YAML writes as it was typed, with quotes only where they are needed."""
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


def _flatten(data: dict[str, Any], prefix: str = "") -> StackKeys:
    keys: StackKeys = {}
    for name, value in data.items():
        if isinstance(value, dict):
            keys |= _flatten(value, f"{prefix}{name}.")
        else:
            keys[prefix + name] = ", ".join(value) if isinstance(value, list) else value
    return keys
