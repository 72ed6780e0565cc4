"""What a model is, as far as sizing and the proof care."""

import re
from itertools import groupby
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PlainSerializer,
    model_validator,
)

from llamalift.values.base import Value

MAX_LAYERS = 1024
ENCODERS = (
    "bert",
    "eurobert",
    "gemma-embedding",
    "gemma-embedding2",
    "jina-bert-v2",
    "jina-bert-v3",
    "modern-bert",
    "neo-bert",
    "nomic-bert",
    "nomic-bert-moe",
)
"""Architectures that read an input in one pass, keep no cache, and predict no token."""


def _to_runs(values: tuple[int, ...]) -> str:
    runs = ((len(list(run)), value) for value, run in groupby(values))
    return " ".join(f"{count}x{value}" if count > 1 else str(value) for count, value in runs)


def _from_runs(text: Any) -> Any:
    if not isinstance(text, str):
        return text
    runs = (run.rpartition("x") for run in text.split())
    return [value for count, _, value in runs for _ in range(min(int(count or 1), MAX_LAYERS))]


PerLayer = Annotated[
    tuple[NonNegativeInt, ...], BeforeValidator(_from_runs), PlainSerializer(_to_runs)
]
"""A number for each layer, or none at all. Stored on one line: `3x0 512` is 0, 0, 0, 512."""


class Shape(Value):
    """What sizing and the proof need from a GGUF header."""

    omitted_at_default = (
        "possible_window",
        "draft_values",
        "compress_ratios",
        "compressed_values",
        "score_bytes",
        "slot_score_bytes",
        "width",
        "pooling",
        "classifier",
        "original_context",
        "experts",
        "used_experts",
        "adapter",
        "trained_on",
    )

    architecture: str
    known: bool = True
    """How llama.cpp caches this architecture is known. Otherwise figures are upper bounds."""
    layers: int = Field(ge=0, le=MAX_LAYERS)
    trained_context: int = Field(gt=0)
    """For a vision projector, the patches of one image."""
    vocabulary: NonNegativeInt = 0
    tokenizer: dict[str, str] = Field(default_factory=dict)
    """Marks of the vocabulary. Two models share one when they agree on all that both have."""
    tensor_types: str = ""
    """Their names, or their numbers where no name is known."""
    tensor_bytes: NonNegativeInt
    gpu_bytes: NonNegativeInt
    """The weights that a full offload puts on GPUs."""
    input_bytes: NonNegativeInt = 0
    """The embeddings, which stay in system memory."""
    idle_bytes: NonNegativeInt = 0
    """Layers that predict further tokens. They run only to draft; older builds always load them."""
    layer_bytes: PerLayer = ()
    expert_bytes: PerLayer = ()
    """The part of each layer that is experts. Empty for a dense model."""
    kv_values: PerLayer = ()
    """Values that the KV cache holds for one token."""
    windows: PerLayer = ()
    """The tokens that a layer looks back on; 0 for all of them."""
    possible_window: NonNegativeInt = 0
    """The window that an unknown architecture names. Any of its layers may use it, or none."""
    state_values: PerLayer = ()
    """Values of recurrent state for one slot."""
    draft_values: PerLayer = ()
    """Values that a prediction layer caches for one token while it drafts."""
    compress_ratios: PerLayer = ()
    """Beside its window, the layer reads one row for every so many tokens; 0 for none."""
    compressed_values: PerLayer = ()
    """Values in such a row; 0 where the layer reads the rows of an earlier one."""
    heads: NonNegativeInt = 0
    head_size: NonNegativeInt = 0
    """The greatest divisor of the key and value lengths."""
    activations: NonNegativeInt = 0
    """At most this many values are alive for one token within a layer."""
    score_bytes: NonNegativeInt = 0
    """What a layer computes beside flash attention, for one new token and one cached token."""
    slot_score_bytes: NonNegativeInt = 0
    """The same, where it is needed once for each slot."""
    width: NonNegativeInt = 0
    """Of the hidden states that a model gives, or that a head reads. 0 in an older lock."""
    pooling: str = ""
    """What the file asks for: none, mean, cls, last or rank. Empty if it does not say."""
    classifier: bool = False
    """It has a layer that turns an input into a score, as a reranker does."""
    original_context: NonNegativeInt = 0
    """What it was trained on before the file's own RoPE scaling stretched it; 0 for none."""
    experts: NonNegativeInt = 0
    used_experts: NonNegativeInt = 0
    """A layer's experts, and how many work on a token. 0 if it is dense, and in an older lock."""
    adapter: bool = False
    """It is a LoRA adapter. It has a vocabulary only if it adapts the output, and no context."""
    trained_on: str = ""
    """The model that an adapter names as its base, if it names one."""

    @property
    def is_encoder(self) -> bool:
        """Whether llama.cpp runs it with no cache and no logits."""
        return self.architecture in ENCODERS

    @property
    def is_always_per_slot(self) -> bool:
        """Whether each slot gets a whole cache even when a shared one is asked for."""
        return bool(self.compress_ratios)

    @model_validator(mode="after")
    def _one_for_each_layer(self) -> "Shape":
        columns = (self.layer_bytes, self.expert_bytes, self.kv_values, self.windows)
        others = (
            self.state_values,
            self.draft_values,
            self.compress_ratios,
            self.compressed_values,
        )
        if any(len(each) not in (0, self.layers) for each in (*columns, *others)):
            raise ValueError("a list does not match the number of layers")
        return self


# Draft heads are small files that guess tokens from a model's hidden states, and cannot run alone.
HeadKind = Literal["mtp", "dspark", "dflash", "eagle3"]
HEAD_KINDS: tuple[HeadKind, ...] = ("mtp", "dspark", "dflash", "eagle3")
"""In llama.cpp's order of preference. Each is its `--spec-type` less `draft-`."""

# llama.cpp has gemma4-assistant, dflash and eagle3. Its forks spell them in other ways.
_HEAD_ARCHITECTURES: dict[HeadKind, str] = {
    "dspark": "dspark",
    "dflash": "dflash",
    "eagle3": "eagle",
    "mtp": r"[-_](assistant|mtp)$",
}


def head_architecture(architecture: str) -> HeadKind | None:
    """Return the kind of head that all files of an architecture are, if they are heads."""
    matches = (kind for kind, mark in _HEAD_ARCHITECTURES.items() if re.search(mark, architecture))
    return next(matches, None)


def head_kind(shape: Shape) -> HeadKind | None:
    """Return the kind of head that a file is, or None for a model, even one with a head inside.

    A DSpark head has DFlash's architecture, and llama.cpp runs it as one.
    """
    if kind := head_architecture(shape.architecture):
        return kind
    # An MTP head has its model's architecture and number of layers, but holds only the last.
    layers = shape.layer_bytes
    if layers and not layers[0] and (shape.idle_bytes or layers[-1]):
        return "mtp"
    return None
