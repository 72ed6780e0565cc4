"""The flags that load a model's LoRA adapters, in the form that the engine's build reads."""

import re
from collections.abc import Sequence

from llamalift.errors import LlamaliftError

_TWO_VALUES = re.compile(r"--lora-scaled +FNAME +SCALE")


def adapter_arguments(
    paths: Sequence[str], scales: Sequence[float], usage: str, *, routed: bool
) -> list[str]:
    """Return the arguments that load each file at its scale. `usage` is the engine's --help."""
    if not paths:
        return []
    pairs = list(zip(paths, scales, strict=True))
    # Until December 2025 the flag took a file and a scale, and was repeated.
    if _TWO_VALUES.search(usage):
        if routed:
            raise LlamaliftError(
                "This engine's router cannot give a model an adapter.",
                remedy="Use a build from 2026, or give that model a stack of its own.",
            )
        return [word for path, scale in pairs for word in ("--lora-scaled", path, repr(scale))]
    if ":" in paths[0]:
        raise LlamaliftError(
            f"llama.cpp cannot read an adapter's path with a colon in it, as {paths[0]} has.",
            remedy="Keep llamalift's folder on the host at a path without one.",
        )
    return ["--lora-scaled", ",".join(_as_field(f"{path}:{scale!r}") for path, scale in pairs)]


def _as_field(text: str) -> str:
    """Quote one item of a list that llama.cpp reads as a row of CSV."""
    if "," not in text:
        return text
    escaped = text.replace('"', '""')
    return f'"{escaped}"'
