"""The keys that shape a model's answers: `template`, `sampling` and `reasoning`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)

from llamalift.spec.fields import Section, Text, Tokens, is_off
from llamalift.spec.file_flags import flag_name
from llamalift.values.lock import Sampling

# LLM_CHAT_TEMPLATES in llama.cpp's src/llama-chat.cpp.
_BUILT_IN = """
    bailing bailing-think bailing2 chatglm3 chatglm4 chatml command-r deepseek deepseek-ocr
    deepseek2 deepseek3 exaone-moe exaone3 exaone4 falcon3 gemma gigachat glmedge gpt-oss granite
    granite-4.0 granite-4.1 grok-2 hunyuan-dense hunyuan-moe hunyuan-vl kimi-k2 llama2 llama2-sys
    llama2-sys-bos llama2-sys-strip llama3 llama4 megrez minicpm mistral-v1 mistral-v3
    mistral-v3-tekken mistral-v7 mistral-v7-tekken monarch openchat orion pangu-embedded phi3 phi4
    rwkv-world seed_oss smolvlm solar-open vicuna vicuna-orca yandex zephyr
"""
BUILT_IN_TEMPLATES = tuple(_BUILT_IN.split())

# For each key, the flag that every build has, and then its other names.
SAMPLING_FLAGS = {
    "temperature": ("temp", "temperature"),
    "top_p": ("top-p",),
    "top_k": ("top-k",),
    "min_p": ("min-p",),
    "typical_p": ("typical", "typical-p"),
    "repeat_penalty": ("repeat-penalty",),
    "repeat_last_n": ("repeat-last-n",),
    "presence_penalty": ("presence-penalty",),
    "frequency_penalty": ("frequency-penalty",),
    "dry_multiplier": ("dry-multiplier",),
    "seed": ("seed", "s"),
}
_OTHER_NAMES = {"temp": "temperature", "repetition_penalty": "repeat_penalty"}
_LAZY = ConfigDict(defer_build=True)
_TOKENS: TypeAdapter[int] = TypeAdapter(Tokens, config=_LAZY)
_SAMPLING: TypeAdapter[Sampling] = TypeAdapter(Sampling, config=_LAZY)


class SamplingSpec(Section):
    """How tokens are chosen for a request that does not say. An unset key is left to the model."""

    model_config = ConfigDict(allow_inf_nan=False)

    temperature: float | None = Field(
        default=None, ge=0, le=10, description="From 0, always the likeliest token, to 10."
    )
    top_p: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="Only the likeliest tokens that add up to this probability. 1 is off.",
    )
    top_k: int | None = Field(
        default=None,
        ge=-1,
        lt=1 << 31,
        description="Only so many of the likeliest tokens. 0 and -1 are off.",
    )
    min_p: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="Only tokens with this share of the likeliest one's probability. 0 is off.",
    )
    typical_p: float | None = Field(
        default=None, ge=0, le=1, description="Locally typical sampling. 1 is off."
    )
    repeat_penalty: float | None = Field(
        default=None,
        ge=0.01,
        le=10,
        description="Above 1, repeated tokens are less likely; 10 at most. Also called "
        "repetition_penalty.",
    )
    repeat_last_n: int | None = Field(
        default=None, ge=0, le=1 << 26, description="How many tokens the penalties look back on."
    )
    presence_penalty: float | None = Field(
        default=None, ge=-2, le=2, description="For a token that has occurred, from -2 to 2."
    )
    frequency_penalty: float | None = Field(
        default=None, ge=-2, le=2, description="For each time that it has, from -2 to 2."
    )
    dry_multiplier: float | None = Field(
        default=None, ge=0, le=10, description="The penalty on repeated sequences. 0 is off."
    )
    seed: int | None = Field(
        default=None,
        ge=-1,
        lt=1 << 32,
        description="The same seed and prompt give the same answer. -1 draws one each time.",
    )

    def chosen(self) -> Sampling:
        """Return the keys that are set, with their values."""
        return _SAMPLING.validate_python(self.model_dump(exclude_none=True))

    @model_validator(mode="before")
    @classmethod
    def _as_model_cards_name_them(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        named = {}
        for typed, value in data.items():
            key = sampling_key(str(typed))
            if key in named:
                raise ValueError(f"{key} is set twice, the second time as {typed}. Keep one.")
            named[key if key in SAMPLING_FLAGS else typed] = value
        return named

    @field_validator("*", mode="before")
    @classmethod
    def _decimal_point(cls, value: Any) -> Any:
        if isinstance(value, str) and "," in value:
            raise ValueError(f"{value} is ambiguous. Write a number with no comma, as in 0.6.")
        return value.replace("\N{MINUS SIGN}", "-") if isinstance(value, str) else value


def sampling_key(typed: str) -> str:
    """Return the key of `sampling` that a name stands for, such as top_p for Top-P."""
    key = typed.lower().replace("-", "_")
    return _OTHER_NAMES.get(key, key)


def _template(value: str) -> str:
    if re.search(r"\{[{%]", value):
        raise ValueError("name a file here, such as ./chat.jinja, and put the template in it.")
    return value.lower() if value.lower() in BUILT_IN_TEMPLATES else value


def _reasoning(value: Any, _: ValidatorFunctionWrapHandler) -> Any:
    word = str(value).strip().lower()
    if value is None or word == "auto":
        return None
    if is_off(word):
        return "off"
    if word in ("on", "true", "yes"):
        return "on"
    if not word[:1].isdigit():
        raise ValueError(f"{value} is not supported. Write off, on, or a budget such as 1024.")
    return 0 if word == "0" else _TOKENS.validate_python(value)


Template = Annotated[Text, AfterValidator(_template)]
Reasoning = Annotated[Literal["auto", "on", "off"] | int | None, WrapValidator(_reasoning)]


def is_jinja(template: str) -> bool:
    """Return whether Jinja renders it. Of the built-in ones it knows only chatml."""
    return template == "chatml" or template not in BUILT_IN_TEMPLATES


def sampled_by(words: Sequence[str]) -> dict[str, str]:
    """Return the keys of `sampling` that these arguments set, each with its flag."""
    keys = {name: key for key, names in SAMPLING_FLAGS.items() for name in names}
    return {keys[flag_name(word)]: word for word in words if flag_name(word) in keys}


def clashes(keys: Mapping[str, Any], words: Sequence[str]) -> Iterator[str]:
    """Yield a sentence for each flag of `extra_args` that doubles or undoes one of these keys."""
    template, reasoning = keys.get("template"), keys.get("reasoning")
    chosen = keys["sampling"].chosen() if keys.get("sampling") else {}
    doubled = {flag: f"sampling.{key}" for key, flag in sampled_by(words).items() if key in chosen}
    for word, value in zip(words, [*words[1:], ""], strict=False):
        name = flag_name(word)
        if template and name in ("chat-template", "chat-template-file"):
            doubled[word] = "template"
        elif template and name == ("no-jinja" if is_jinja(template) else "jinja"):
            yield f"with {word}, the server would misread the template {template}. Remove the flag."
        elif reasoning is not None and name == "no-jinja":
            yield f"with {word}, the key reasoning would do nothing. Remove one of them."
        elif reasoning is not None and _sets_reasoning(name, value):
            doubled[word] = "reasoning"
    for flag, key in doubled.items():
        yield f"{flag} and the key {key} set the same thing. Keep the key."


def _sets_reasoning(name: str, value: str) -> bool:
    if name == "chat-template-kwargs":
        return '"enable_thinking"' in value
    return name in ("reasoning", "rea", "reasoning-budget")
