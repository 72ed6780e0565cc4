"""A context past the trained one: whether the flags allow it, and what older builds need for it."""

import math
from collections.abc import Sequence

from llamalift.spec.drafts import values_of
from llamalift.spec.fields import BadKey
from llamalift.values.lock import LockedModel
from llamalift.values.shape import Shape

# Their positions are rows of a table, which no flag makes longer.
_LEARNED_POSITIONS = ("bert", "gpt2", "starcoder")


def require_context(
    context: int, locked: LockedModel, words: Sequence[str], *, bindings: bool
) -> None:
    """Refuse a context that the server would cut short. `words` are the model's extra_args."""
    shape = locked.shape
    trained = locked.shape.trained_context
    if context <= trained or _overrides_context(words):
        return
    can_stretch = not bindings and shape.architecture not in _LEARNED_POSITIONS
    stretched = _stretched_context(shape, words)
    if stretched and context <= stretched:
        return
    if stretched:
        limit = f"the YaRN flags stretch {locked.source} to {stretched:,} tokens"
    else:
        limit = f"{locked.source} was trained on {trained:,} tokens"
    remedy = f"Lower it to {max(stretched or 0, trained)}"
    if can_stretch:
        original = _original_context(shape, words)
        scale = 2 ** math.ceil(math.log2(max(2, context / original)))
        remedy += (
            f", or stretch it with --rope-scaling yarn --rope-scale {scale} --yarn-orig-ctx "
            f"{original} in extra_args"
        )
    raise BadKey(
        "models.context",
        f"{limit}, and the server grants no more, so {context:,} cannot work. {remedy}.",
    )


def stretch_arguments(context: int, shape: Shape, words: Sequence[str]) -> list[str]:
    """Return the flags that let a build from before September 2026 grant a stretched context.

    It caps a request at the file's trained context whatever the YaRN flags say, so that key is
    overridden. YaRN would then start from the new figure, unless it is told the old one.
    """
    if context <= shape.trained_context or _overrides_context(words):
        return []
    flags = ["--override-kv", f"{shape.architecture}.context_length=int:{context}"]
    if _last_number("--yarn-orig-ctx", words):
        return flags
    return [*flags, "--yarn-orig-ctx", str(_original_context(shape, words))]


def _stretched_context(shape: Shape, words: Sequence[str]) -> int | None:
    """Return the longest context that the YaRN flags come to, or None if they ask for none."""
    if values_of("--rope-scaling", words)[-1:] != ["yarn"]:
        return None
    frequency = _last_number("--rope-freq-scale", words)
    scale = _last_number("--rope-scale", words)
    if frequency and not scale:
        scale = 1 / frequency
    return round(_original_context(shape, words) * scale) if scale else None


def _original_context(shape: Shape, words: Sequence[str]) -> int:
    """Return what YaRN multiplies. In a file that is stretched already, it is the old context."""
    given = int(_last_number("--yarn-orig-ctx", words))
    return given or shape.original_context or shape.trained_context


def _overrides_context(words: Sequence[str]) -> bool:
    return any(".context_length=" in value for value in values_of("--override-kv", words))


def _last_number(flag: str, words: Sequence[str]) -> float:
    """Return the flag's value that counts, or 0 if there is none that could."""
    try:
        number = float(values_of(flag, words)[-1])
    except (IndexError, ValueError):
        return 0
    return number if 1e-9 < number < 1e9 else 0
