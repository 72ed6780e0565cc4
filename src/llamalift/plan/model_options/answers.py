"""A model's template, sampling and reasoning, and the flags that they are to an engine."""

import re
from collections.abc import Collection, Sequence
from typing import Literal

from pydantic import Field

from llamalift.plan.model_options.purpose import Purpose
from llamalift.spec.fields import BadKey
from llamalift.spec.sections.answers import (
    BUILT_IN_TEMPLATES,
    SAMPLING_FLAGS,
    is_jinja,
    sampled_by,
)
from llamalift.spec.sections.model import ModelSpec
from llamalift.values.base import Value
from llamalift.values.lock import Sampling

# The first examined build that has each.
_FIRST_WITH_BUDGET = 9222
_FIRST_WITH_TEMPLATE = {"granite-4.1": 11312, "hunyuan-vl": 11312}


class Answers(Value):
    """What the stack says of a model's answers."""

    template: str | None = None
    """A built-in one's name, or a file's path as the stack has it."""
    sampling: Sampling = Field(default_factory=dict)
    reasoning: Literal["on", "off"] | int | None = None

    @property
    def template_file(self) -> str | None:
        """The template, unless it is built in."""
        return None if self.template in BUILT_IN_TEMPLATES else self.template

    @property
    def needs_jinja(self) -> bool:
        """Whether the server must render with Jinja, which older builds do only when told."""
        return bool(self.template_file) or self.reasoning is not None

    @property
    def budget(self) -> int | None:
        """The most tokens that the model may think for."""
        return self.reasoning if isinstance(self.reasoning, int) else None


def choose_answers(spec: ModelSpec, purpose: Purpose) -> Answers:
    """Return the entry's settings, and refuse those that cannot work together."""
    sampling = spec.sampling.chosen() if spec.sampling else {}
    answers = Answers(template=spec.template, sampling=sampling, reasoning=spec.reasoning)
    if purpose != "text" and (keys := list(answers.model_dump(exclude_defaults=True))):
        kind = "a reranker" if purpose == "rerank" else "an embedding model"
        raise BadKey(f"models.{keys[0]}", f"{kind} generates nothing. Remove the key.")
    if spec.template and not is_jinja(spec.template) and (spec.tools or spec.reasoning is not None):
        key = "tools" if spec.tools else "reasoning"
        raise BadKey(
            "models.template",
            f"the built-in {spec.template} has no place for {key}. Name a Jinja file, or remove "
            f"{key}.",
        )
    return answers


def defaults_in_force(defaults: Sampling, answers: Answers, words: Sequence[str]) -> Sampling:
    """Return those of a model's own defaults that neither a key nor a flag overrides."""
    overridden = {*answers.sampling, *sampled_by(words)}
    return {key: value for key, value in defaults.items() if key not in overridden}


def template_arguments(template: str | None, flags: Collection[str]) -> list[str]:
    """Return the arguments for a template, to an engine that has these flags."""
    if not template:
        return []
    if template not in BUILT_IN_TEMPLATES:
        return ["--chat-template-file", template]
    # Jinja would take the name for the template's text, and send that as each prompt.
    if not is_jinja(template) and "--no-jinja" in flags:
        return ["--no-jinja", "--chat-template", template]
    return ["--chat-template", template]


def sampling_arguments(sampling: Sampling) -> list[str]:
    """Return the arguments for these values. A newer llamalift's key is passed over."""
    keys = (key for key in SAMPLING_FLAGS if key in sampling)
    return [word for key in keys for word in (f"--{SAMPLING_FLAGS[key][0]}", str(sampling[key]))]


def describe_sampling(sampling: Sampling) -> str:
    """Return the keys and their values, in the manual's order."""
    return ", ".join(f"{key} {sampling[key]}" for key in SAMPLING_FLAGS if key in sampling)


def reasoning_arguments(answers: Answers, flags: Collection[str]) -> list[str]:
    """Return the arguments for `reasoning`, to an engine that has these flags."""
    if answers.reasoning is None:
        return []
    thinks = answers.reasoning not in ("off", 0)
    if "--reasoning" not in flags:
        # Before that flag, the budget was a switch that took only these two.
        return ["--reasoning-budget", "-1" if thinks else "0"]
    words = ["--reasoning", "on" if thinks else "off"]
    if answers.budget is not None:
        words += ["--reasoning-budget", str(answers.budget)]
    return words


def why_build_lacks(answers: Answers, build: int, examined: int) -> str | None:
    """Return which setting a build is known to lack. `examined` is the next examined build."""
    needs = {f"template {answers.template}": _FIRST_WITH_TEMPLATE.get(answers.template or "", 0)}
    if answers.budget:
        needs["budget for reasoning"] = _FIRST_WITH_BUDGET
    for what, first in needs.items():
        if first > examined:
            return f"llama.cpp b{build} has no {what}. Use b{first} or newer (engine.version)."
    return None


def why_engine_lacks(answers: Answers, usage: str) -> str | None:
    """Return which setting an engine with this --help lacks."""
    words = set(re.findall(r"[\w.-]+", usage))
    if answers.budget and "--reasoning" not in words:
        return "The engine has no budget for reasoning. Use a newer one, or write on or off."
    if answers.template in BUILT_IN_TEMPLATES and answers.template not in words:
        return f"The engine has no template {answers.template}. Use a newer one, or a Jinja file."
    return None
