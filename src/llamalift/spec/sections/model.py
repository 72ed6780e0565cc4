"""An entry of a stack file's `models`."""

import re
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    TypeAdapter,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from llamalift.debug import suppress
from llamalift.spec import drafts, flags
from llamalift.spec.fields import Arguments, Lower, Text, Tokens, as_list, is_off
from llamalift.spec.quantize import Quantize, canonical_imatrix
from llamalift.spec.sections import answers
from llamalift.spec.sections.parts import Adapters, DraftSpec, SourcedSpec, VisionSpec

KvType = Literal["f32", "f16", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl"]

_ARGUMENTS: TypeAdapter[tuple[str, ...]] = TypeAdapter(Arguments)
_TOKENS: TypeAdapter[int] = TypeAdapter(Tokens)


def _underscored(value: Any) -> Any:
    return value.strip().lower().replace("-", "_") if isinstance(value, str) else value


def _switch(value: Any) -> Any:
    word = str(value).strip().lower()
    if is_off(word):
        return "off"
    return "on" if word in ("true", "yes") else word


def _shares(value: Any) -> Any:
    """Read 3,1 or 3:1 or 75% 25% as a list."""
    words = (
        re.split(r"\s*[,/:]\s*|\s+", value.strip()) if isinstance(value, str) else as_list(value)
    )
    return [word.removesuffix("%") if isinstance(word, str) else word for word in words]


_Share = Annotated[float, Field(ge=0, le=1e6)]


class ModelSpec(SourcedSpec):
    """A model, and how it is served."""

    is_main = True
    omitted_at_default = ("quantize", "imatrix")

    quantize: Quantize = Field(
        default=None,
        description="What llama-quantize makes of safetensors or of a 16-bit GGUF file, such as "
        "Q4_K_M. Unset, safetensors are served in 16 bits.",
    )
    imatrix: Annotated[Text, AfterValidator(canonical_imatrix)] | None = Field(
        default=None,
        description="An importance matrix for quantize: a path on your computer, or "
        "OWNER/REPO/FILE.",
    )
    alias: Text | None = Field(
        default=None,
        description="The model's name in the API, with no comma. Unset, from the source.",
    )
    context: Tokens | Literal["max"] | None = Field(
        default=None,
        description="Tokens that one request may use, such as 8192 or 32k; max for the longest "
        "that fits. Unset, the trained context, at most 32,768.",
    )
    parallel: int = Field(
        default=4,
        ge=1,
        le=256,
        description="Requests served at once, batched together. More wait for a free slot.",
    )
    kv: Annotated[Literal["shared", "per_slot"], BeforeValidator(_underscored)] = Field(
        default="shared",
        description="per_slot gives each request `context` tokens of its own. shared is one pool "
        "of that size, and when it runs out every running request fails.",
    )
    kv_type: Annotated[KvType, Lower] = Field(
        default="f16",
        description="How the KV cache is stored. Where the CPU would compute attention, it is "
        "refused: on CUDA and ROCm iq4_nl, and before b11312 q4_1, q5_0 and q5_1.",
    )
    flash_attention: Annotated[Literal["auto", "on", "off"], BeforeValidator(_switch)] = Field(
        default="auto",
        description="auto is on wherever the GPU has it. A quantised kv_type needs it.",
    )
    split: Annotated[Literal["layer", "none"], Lower] = Field(
        default="layer",
        description="layer deals the layers out to the GPUs; none keeps to the first.",
    )
    proportions: Annotated[tuple[_Share, ...], BeforeValidator(_shares)] = Field(
        default=(),
        description="Each GPU's share of the layers, such as 3,1. Unset, by their memory.",
    )
    gpu_layers: Literal["all"] | int = Field(
        default="all",
        description="Layers on the GPUs, from the last back. The output counts as one, so a model "
        "of 36 layers has 37. The rest run on the CPU.",
    )
    cpu_experts: Literal["all"] | int = Field(
        default=0,
        description="Layers, from the first on, whose experts stay in system memory; or all.",
    )
    draft: DraftSpec | None = Field(
        default=None,
        description="Speculative decoding: auto for the model's own head, a kind such as mtp or "
        "mtp+ngram, or the source of a head or a small model.",
    )
    vision: VisionSpec | None = Field(
        default=None,
        description="A vision projector's source, or auto for the one beside the model.",
    )
    lora: Adapters = Field(
        default=(),
        description="LoRA adapters that are put on the model: a source, an entry, or a list.",
    )
    embedding: bool = Field(
        default=False, description="It serves /v1/embeddings. An encoder such as BERT always does."
    )
    pooling: Annotated[Literal["mean", "cls", "last"], Lower] | None = Field(
        default=None, description="How an embedding is made of its tokens. Unset, as the file says."
    )
    rerank: bool = Field(
        default=False,
        description="It serves /v1/rerank. A file that is marked as a reranker always does.",
    )
    tools: bool = Field(default=False, description="`up` proves that the model can call a tool.")
    max_tokens: Tokens | None = Field(
        default=None,
        description="The length of an answer when the request sets none. A request may ask for "
        "more.",
    )
    template: answers.Template | None = Field(
        default=None,
        description="The chat template: a Jinja file, or a built-in one such as chatml. Unset, the "
        "model's own.",
    )
    sampling: answers.SamplingSpec | None = Field(
        default=None,
        description="Defaults for requests that set none. They stand above those of a converted "
        "model's generation_config.json.",
    )
    reasoning: answers.Reasoning = Field(
        default=None,
        description="Whether the model thinks before it answers, or a budget in tokens for that. "
        "Unset, as its template says.",
    )
    extra_args: Arguments = Field(
        default=(),
        description="More flags for the server. Those that would undo the binding, the key, the "
        "proof or the sizing are refused.",
    )

    @property
    def arguments(self) -> tuple[str, ...]:
        """The flags that need no decision: those that some keys stand for, and extra_args."""
        shares = (1,) if self.split == "none" else self.proportions
        chosen = {
            "--flash-attn": None if self.flash_attention == "auto" else self.flash_attention,
            "--tensor-split": ",".join(f"{share:f}".rstrip("0").rstrip(".") for share in shares),
            "--pooling": self.pooling,
        }
        words = (word for flag, value in chosen.items() if value for word in (flag, value))
        return (*words, *self.extra_args)

    @property
    def tuning(self) -> flags.Tuning:
        """What those flags do to memory."""
        return flags.read_tuning(self.arguments)

    @model_validator(mode="before")
    @classmethod
    def _split_as_proportions(cls, data: Any) -> Any:
        """Read `split: 3,1` as proportions."""
        split = data.get("split") if isinstance(data, dict) else None
        if re.match(r"[\[(']*\d", str(split)) and "proportions" not in data:
            return {**data, "split": "layer", "proportions": split}
        return data

    @model_validator(mode="before")
    @classmethod
    def _flags_as_keys(cls, data: Any) -> Any:
        if isinstance(data, dict):
            # A mistake in them is reported with the key, beside the model's other mistakes.
            with suppress(ValueError):
                words = _ARGUMENTS.validate_python(data.get("extra_args", ()))
                keys, others = flags.lift(words)
                return _with_draft_flags({**keys, **data}, others)
        return data

    @model_validator(mode="before")
    @classmethod
    def _pooling_as_rerank(cls, data: Any) -> Any:
        """Read `pooling: rank` as rerank, since llama.cpp calls reranking a kind of pooling."""
        if isinstance(data, dict) and str(data.get("pooling")).strip().lower() == "rank":
            return {"rerank": True, **data, "pooling": None}
        return data

    @field_validator("quantize")
    @classmethod
    def _one_quantisation(cls, value: str | None, info: ValidationInfo) -> str | None:
        if value and info.data.get("source", "").endswith(":auto"):
            raise ValueError(":auto chooses among files that are quantised already. Keep one.")
        return value

    @field_validator("alias")
    @classmethod
    def _one_name(cls, value: str | None) -> str | None:
        if value and "," in value:
            raise ValueError("llama-server would split it at the comma. Leave the comma out.")
        return value

    @field_validator("split", mode="before")
    @classmethod
    def _by_layer(cls, value: Any) -> Any:
        if reason := flags.OTHER_SPLITS.get(str(value).strip().lower()):
            raise ValueError(f"{reason}. Use layer.")
        return value

    @field_validator("flash_attention")
    @classmethod
    def _suits_the_cache(cls, value: str, info: ValidationInfo) -> str:
        if value == "off" and "q" in info.data.get("kv_type", ""):
            raise ValueError("a quantised kv_type needs flash attention. Leave it on.")
        return value

    @field_validator("proportions")
    @classmethod
    def _some_share(cls, value: tuple[float, ...], info: ValidationInfo) -> tuple[float, ...]:
        if value and not any(value):
            raise ValueError("no GPU would get a layer. Give one a share above 0.")
        if value and info.data.get("split") == "none":
            raise ValueError("split: none keeps the model on the first GPU. Keep one of the two.")
        return value

    @field_validator("context", mode="wrap")
    @classmethod
    def _tokens_or_max(cls, value: Any, _: ValidatorFunctionWrapHandler) -> Any:
        if isinstance(value, str) and value.strip()[:1].isalpha():
            word = value.strip().lower()
            if word != "max":
                raise ValueError(f"{value} is not a number of tokens. Write 8192, 32k or max.")
            return word
        return value if value is None else _TOKENS.validate_python(value)

    @field_validator("gpu_layers", "cpu_experts", mode="before")
    @classmethod
    def _count(cls, value: Any, info: ValidationInfo) -> flags.Count:
        return flags.count(str(info.field_name), value)

    @field_validator("draft", "vision", mode="before")
    @classmethod
    def _switched_off(cls, value: Any) -> Any:
        if is_off(value):
            return None
        return "auto" if value is True else value

    @field_validator("extra_args")
    @classmethod
    def _nothing_reserved(cls, value: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        keys, words = flags.lift(value)
        draft = info.data.get("draft")
        # A draft that is missing here has a mistake of its own.
        has_draft = "draft" not in info.data or bool(draft and draft.type != "ngram")
        of_draft, words = drafts.lift(words, has_draft=has_draft)
        settled = {key: (asked, info.data.get(key, asked)) for key, asked in keys.items()}
        if "draft" in info.data:
            for key, asked in of_draft.items():
                settled[f"draft.{key}"] = asked, getattr(draft, key, "off")
        problems = flags.refusals(words) + [
            f"they ask for {key} {asked}, and {key} is {given}. Keep one."
            for key, (asked, given) in settled.items()
            if given != asked
        ]
        tuning = flags.read_tuning(tuple(words))
        if "q" in info.data.get("kv_type", "") and not tuning.flash_attention:
            problems.append("a quantised kv_type needs flash attention. Leave it on.")
        problems += [
            f"{flag} and the key {key} set the same thing. Keep the key."
            for flag, key in flags.doubled(words).items()
            if info.data.get(key) not in (None, "auto", "layer", ())
        ]
        problems += answers.clashes(info.data, words)
        if problems:
            raise ValueError("\n".join(problems))
        return tuple(words)


def _with_draft_flags(data: dict[str, Any], words: list[str]) -> dict[str, Any]:
    """Return a model's keys, with what its flags for speculation add to `draft`."""
    given = data.get("draft")
    if is_off(given):
        return data
    if isinstance(given, DraftSpec):
        given = given.model_dump(exclude_defaults=True)
    own = {} if given is None or given is True else drafts.as_keys(given)
    if not isinstance(own, dict):
        return data
    keys = drafts.lift(words, has_draft=given is not None and own.get("type") != "ngram")[0]
    return {**data, "draft": {**keys, **own}} if keys else data
