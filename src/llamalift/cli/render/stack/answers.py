"""The rows of `plan` on a model's template, sampling and reasoning, and the files that it names."""

from llamalift.plan.model import ModelPlan
from llamalift.plan.model_options.answers import describe_sampling

_OLDER_LOCK = (
    "generation_config.json is not read, so that the answers stay as they were locked. To have it "
    "read, delete the lock file."
)


def answer_rows(model: ModelPlan) -> list[tuple[str, str]]:
    """Return a row for each of those that the model has."""
    answers = model.answers
    files = {
        file.name: f"{file.name}, {file.size:,} bytes (SHA-256 {file.sha256[:12]})"
        for file in model.named_files
    }
    for path in model.hosts_own_files:
        files[path] = f"{path}, the machine's own: it is not checked, and an edit is not noticed"
    rows = []
    if answers.template:
        rows.append(("Template", files.pop(answers.template, f"{answers.template}, built in")))
    rows += [("Sampling", text) for text in _sampling_texts(model)]
    if answers.budget:
        rows.append(("Reasoning", f"at most {answers.budget:,} tokens"))
    elif answers.reasoning is not None:
        rows.append(("Reasoning", "on" if answers.reasoning == "on" else "off"))
    return [*rows, *(("File", text) for text in files.values())]


def answers_json(model: ModelPlan) -> dict[str, object]:
    """Return the same for JSON. A file of the machine's own has no size and no checksum."""
    files = {file.name: (file.size, file.sha256) for file in model.named_files}
    named = {**files, **dict.fromkeys(model.hosts_own_files, (None, None))}
    return {
        "template": model.answers.template,
        "sampling": model.sampling,
        "reasoning": model.answers.reasoning,
        "named_files": [
            {"path": path, "bytes": length, "sha256": sha256}
            for path, (length, sha256) in named.items()
        ],
    }


def _sampling_texts(model: ModelPlan) -> list[str]:
    locked = model.locked
    if model.bindings:
        return ["llama-cpp-python ignores generation_config.json"] if locked.sampling else []
    own = model.answers.sampling
    defaults = {key: value for key, value in model.sampling.items() if key not in own}
    parts = [describe_sampling(own)] if own else []
    if defaults:
        parts.append(f"from generation_config.json, {describe_sampling(defaults)}")
    if locked.converted and not locked.recipe and locked.sampling is None and not model.embedding:
        parts.append(_OLDER_LOCK)
    return ["; ".join(parts)] if parts else []
