"""How two models differ in `template`, `sampling`, `reasoning` and the files that they name."""

from llamalift.plan.model import ModelPlan
from llamalift.plan.model_options.answers import describe_sampling
from llamalift.spec.sections.answers import SAMPLING_FLAGS

_DEFAULTS = "generation_config.json"


def compare_answers(old: ModelPlan, new: ModelPlan) -> dict[str, tuple[object, object]]:
    """Return both values of each of those keys. An edited file shows under the key naming it."""
    before, after = _values(old), _values(new)
    found = {key: (before[key], after[key]) for key in before}
    if old.locked.source != new.locked.source:
        del found[_DEFAULTS]  # they are part of the source
    for key, is_same in (
        ("template", old.answers.template == new.answers.template),
        ("extra_args", old.extra_args == new.extra_args),
    ):
        was, now = _files(old, key), _files(new, key)
        if is_same and was != now:
            names = [name for name in was | now if was.get(name) != now.get(name)]
            found[key] = _describe(names, was), _describe(names, now)
    return found


def answer_fields(key: str, old: ModelPlan, new: ModelPlan) -> dict[str, object] | None:
    """Return the fields that give the old model the new one's value, if the key is one of those."""
    section, _, name = key.partition(".")
    if key == _DEFAULTS:
        return {"locked": old.locked.model_copy(update={"sampling": new.locked.sampling})}
    if section == "sampling":
        sampling = {each: value for each, value in old.answers.sampling.items() if each != name}
        sampling |= {each: value for each, value in new.answers.sampling.items() if each == name}
        return {"answers": old.answers.model_copy(update={"sampling": sampling})}
    files = [file for file in old.named_files if file.key != key]
    files += [file for file in new.named_files if file.key == key]
    if key == "extra_args":
        return {"extra_args": new.extra_args, "named_files": tuple(files)}
    if key in ("template", "reasoning"):
        answers = old.answers.model_copy(update={key: getattr(new.answers, key)})
        return {"answers": answers, "named_files": tuple(files)}
    return None


def _values(model: ModelPlan) -> dict[str, object]:
    answers = model.answers
    return {
        "template": answers.template,
        **{f"sampling.{key}": answers.sampling.get(key) for key in SAMPLING_FLAGS},
        "reasoning": answers.reasoning,
        _DEFAULTS: describe_sampling(model.locked.sampling or {}) or None,
    }


def _files(model: ModelPlan, key: str) -> dict[str, str]:
    return {file.name: file.sha256 for file in model.named_files if file.key == key}


def _describe(names: list[str], checksums: dict[str, str]) -> str:
    return ", ".join(f"{name} ({checksums.get(name, '')[:12] or 'on the host'})" for name in names)
