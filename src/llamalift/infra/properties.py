"""Pulumi's property values, on the wire and in its state, as plain data."""

import json
from typing import Any

UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9"
"""Stands for a value that a preview does not know yet."""
_SIGNATURE = "4dabf18193072939515e22adb298388d"
_SECRET = "1b47061264138c4ac30d75fd1eb44270"

KEYS = "llamalift:index:Keys"
MACHINE = "llamalift:index:Machine"
REPLICA = "llamalift:index:Replica"
SERVER = "llamalift:index:Server"
_OWN_TYPES = ("llamalift:", "pulumi:pulumi:Stack", "pulumi:providers:llamalift")


def is_foreign(resource: dict[str, Any]) -> bool:
    """Return whether a resource of Pulumi's state is a hook, or one of the user's own."""
    return not resource["type"].startswith(_OWN_TYPES)


def secret(value: object) -> dict[str, object]:
    """Return a value marked so that Pulumi encrypts it."""
    return {_SIGNATURE: _SECRET, "value": value}


def is_secret(value: dict[str, Any]) -> bool:
    """Return whether an object is the wrapper of a secret."""
    return value.get(_SIGNATURE) == _SECRET


def plain(value: Any) -> Any:
    """Return a value with its secrets unwrapped, and whole numbers as integers again."""
    if isinstance(value, dict):
        if is_secret(value):
            return plain(json.loads(value["plaintext"]) if "plaintext" in value else value["value"])
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return [plain(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
