"""A planned model, read back as the keys of its entry in the stack file."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest

from llamalift.plan.changes.answer_keys import answer_fields, compare_answers
from llamalift.plan.model import ModelPlan
from llamalift.plan.part import Part, PartLocation
from llamalift.spec.sections.model import ModelSpec
from llamalift.values.lock import LockedScripts

Values = dict[str, object]

# The keys that a plan holds as flags ahead of `extra_args`. See `ModelSpec.arguments`.
_FLAGS = {
    "--flash-attn": "flash_attention",
    "--tensor-split": "proportions",
    "--pooling": "pooling",
}
_RERANK = ("--pooling", "rank")
_PARTS = {"": "main", "draft.": "draft", "vision.": "vision"}
_RECIPE_KEYS = ("quantize", "imatrix")
_DRAFT_FIELDS = ("head", "ngram", "draft_tokens", "draft_place")


def pair_models(old: Sequence[ModelPlan], new: Sequence[ModelPlan]) -> dict[int, int]:
    """Return the index of the old model that each new one continues, by the new one's index.

    Models are paired by their alias, then by their source, and the rest in their order.
    """
    likenesses: list[Callable[[ModelPlan], object]] = [
        lambda model: model.alias,
        lambda model: model.locked.source,
        lambda model: None,
    ]
    pairs: dict[int, int] = {}
    free = dict(enumerate(old))
    for likeness in likenesses:
        for index, model in enumerate(new):
            alike = [n for n, each in free.items() if likeness(each) == likeness(model)]
            if alike and index not in pairs:
                pairs[index] = alike[0]
                del free[alike[0]]
    return pairs


def model_values(old: ModelPlan, new: ModelPlan) -> tuple[Values, Values]:
    """Return the keys of two models, with the values of each."""
    before: Values = {}
    after: Values = {}
    for prefix, role in _PARTS.items():
        parts = getattr(old, role), getattr(new, role)
        for key, values in _compare_parts(*parts).items():
            before[prefix + key], after[prefix + key] = values
    for key, values in _compare_adapters(old, new):
        before[key], after[key] = values
    before |= _settings(old)
    after |= _settings(new)
    for key, values in compare_answers(old, new).items():
        before[key], after[key] = values
    return before, after


def _compare_adapters(
    old: ModelPlan, new: ModelPlan
) -> Iterator[tuple[str, tuple[object, object]]]:
    """Yield each adapter's keys with both their values. Requests name an adapter by its place."""
    for index, (was, now) in enumerate(zip_longest(old.adapters, new.adapters)):
        for key, values in _compare_parts(was, now).items():
            yield f"lora[{index}].{key}", values
        if was and now:
            yield f"lora[{index}].scale", (old.lora_scales[index], new.lora_scales[index])
            if was.locked.source == now.locked.source:
                yield f"lora[{index}].base", (_base_of(was), _base_of(now))


def _base_of(adapter: Part) -> str | None:
    config = adapter.locked.base_config
    return config.source if config else None


def _compare_parts(old: Part | None, new: Part | None) -> dict[str, tuple[object, object]]:
    """Return the one key that best tells how two parts differ, with both its values."""
    if not (old and new and old.locked.source == new.locked.source):
        return {"source": (old.locked.source if old else None, new.locked.source if new else None)}
    if _names(old) != _names(new):
        return {"source": (_with_file(old), _with_file(new))}
    if old.locked.files != new.locked.files:
        return {"sha256": (_checksums(old, new), _checksums(new, old))}
    before, after = old.locked.scripts, new.locked.scripts
    if before and after and before.build != after.build:
        return {"source": (_with_scripts(old, before), _with_scripts(new, after))}
    return {"source": (_with_commit(old), _with_commit(new))}


def _names(part: Part) -> list[str]:
    return [file.path for file in part.locked.files]


def _with_file(part: Part) -> str:
    if part.locked.scripts:
        return f"{part.locked.source} ({len(part.locked.files)} files)"
    return f"{part.locked.source} ({part.locked.files[0].path})"


def _with_commit(part: Part) -> str:
    return f"{part.locked.source} (commit {str(part.locked.commit)[:12]})"


def _with_scripts(part: Part, scripts: LockedScripts) -> str:
    return f"{part.locked.source} (converted by {scripts.build})"


def _checksums(part: Part, other: Part) -> str:
    """Return the checksums of a part's files. Of safetensors, name the first file that differs."""
    if not part.locked.scripts:
        return ", ".join(file.sha256[:12] or "(not read yet)" for file in part.locked.files)
    file = next(file for file in part.locked.files if file not in other.locked.files)
    return f"{file.path} {file.sha256[:12] or '(not read yet)'}"


def _recipe_settings(model: ModelPlan) -> Values:
    recipe = model.locked.recipe
    imatrix = recipe.imatrix if recipe else None
    return {
        "quantize": model.locked.quantize,
        "imatrix": f"{imatrix.source} ({imatrix.file.sha256[:12]})" if imatrix else None,
    }


def _settings(model: ModelPlan) -> Values:
    # A key that the plan holds under its own name needs no line here.
    held = (name for name in ModelSpec.model_fields if name in ModelPlan.model_fields)
    return {
        **{name: getattr(model, name) for name in held},
        **_flag_settings(model),
        **_recipe_settings(model),
        "embedding": model.embedding and not model.rerank,
        "rerank": model.rerank,
        "draft.type": _draft_type(model),
        "draft.tokens": model.draft_tokens,
        "draft.ngram": model.ngram and bool(model.draft_type),
    }


def _flag_settings(model: ModelPlan) -> Values:
    words = model.extra_args
    if words[-2:] == _RERANK:
        words = words[:-2]
    found: Values = {
        "flash_attention": "auto",
        "split": "layer",
        "proportions": None,
        "pooling": None,
    }
    for flag, key in _FLAGS.items():
        if len(words) > 1 and words[0] == flag:
            found[key] = words[1]
            words = words[2:]
    if found["proportions"] == "1":
        found |= {"split": "none", "proportions": None}
    return {**found, "extra_args": words}


def _draft_type(model: ModelPlan) -> str | None:
    if model.draft_type:
        return model.head or "model"
    return "ngram" if model.ngram else None


def fields_of(key: str, old: ModelPlan, new: ModelPlan) -> Values:
    """Return the fields that give the old model the new one's value of a key."""

    def taken(*names: str) -> Values:
        return {name: getattr(new, name) for name in names}

    def with_part(role: str) -> Values:
        return {"locked": old.locked.model_copy(update={role: getattr(new.locked, role)})}

    if fields := answer_fields(key, old, new):
        return fields
    if key in ("source", "sha256", *_RECIPE_KEYS):
        companions = {role: getattr(old.locked, role) for role in ("draft", "vision", "lora")}
        place = taken(*PartLocation.model_fields)
        return {"locked": new.locked.model_copy(update=companions), **place}
    if key.startswith("draft."):
        return with_part("draft") | taken(*_DRAFT_FIELDS)
    if key.startswith("vision."):
        return with_part("vision") | taken("vision_place")
    if key.startswith("lora["):
        return with_part("lora") | taken("lora_places", "lora_scales")
    return taken(key) if key in ModelPlan.model_fields else taken("extra_args", "embedding")


def part_of(key: str, model: ModelPlan) -> tuple[Part, ...]:
    """Return the part whose files a key names, if it names any."""
    if key in _RECIPE_KEYS:
        return (model.main,)
    for prefix, role in _PARTS.items():
        if key in (f"{prefix}source", f"{prefix}sha256") and (part := getattr(model, role)):
            return (part,)
    if match := re.fullmatch(r"lora\[(\d+)\]\.(source|sha256|base)", key):
        index = int(match[1])
        return tuple(model.adapters[index : index + 1])
    return ()
