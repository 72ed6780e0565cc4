"""A config.json, read under the many spellings of its keys."""

from collections.abc import Mapping
from typing import Any

_TEXT_SECTIONS = ("text_config", "llm_config", "lm_config", "language_config", "lfm")
_MAX_COUNT = 1 << 32


def text_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return a config.json with the keys of its language model at the top."""
    flat = dict(config)
    for name in ("thinker_config", *_TEXT_SECTIONS):
        flat |= section(flat, name)
    return flat


def section(config: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Return the object that a key holds, or an empty one."""
    found = config.get(name)
    return found if isinstance(found, dict) else {}


def count(config: Mapping[str, Any], spellings: str) -> int:
    """Return the first count that one of these keys holds, or 0.

    Of a count for each layer the largest is taken.
    """
    for key in spellings.split():
        value = config.get(key)
        counts = [
            int(each)
            for each in (value if isinstance(value, list) else [value])
            if isinstance(each, int | float) and 1 <= each < _MAX_COUNT
        ]
        if counts:
            return max(counts)
    return 0


def layer_count(config: Mapping[str, Any]) -> int:
    """Return the layers that it names, less those that predict further tokens; 0 if none."""
    return count(config, "n_layers num_hidden_layers n_layer num_layers")
