"""A Llama model as its config.json describes it."""

import math
from typing import Any

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, ValidationError

from llamalift.errors import BadInput
from llamalift.values.shape import MAX_LAYERS

USE_THE_SCRIPT = "Add quantize: F16, to have llama.cpp's own script convert it."


class LlamaConfig(BaseModel):
    """The keys of config.json that the converter needs, under their own names."""

    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    num_hidden_layers: int = Field(gt=0, le=MAX_LAYERS)
    num_attention_heads: PositiveInt
    num_key_value_heads: PositiveInt | None = None
    head_dim: PositiveInt | None = None
    max_position_embeddings: PositiveInt
    vocab_size: PositiveInt
    rms_norm_eps: PositiveFloat
    rope_theta: PositiveFloat = 10000.0
    rope_scaling: dict[str, Any] | None = None
    bos_token_id: int | None = None
    eos_token_id: int | list[int] | None = None
    pad_token_id: int | None = None

    @property
    def kv_heads(self) -> int:
        """The number of key and value heads."""
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def head_size(self) -> int:
        """The values in one attention head."""
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def rope_type(self) -> str:
        """How positions are scaled: default, linear, llama3 or another."""
        scaling = self.rope_scaling or {}
        return str(scaling.get("rope_type") or scaling.get("type") or "default")

    def rope_factors(self) -> list[float]:
        """Return Llama 3.1's scaling of each wavelength.

        Long wavelengths are slowed, short ones kept, and the rest blended.
        """
        scaling = self.rope_scaling or {}
        factor = scaling.get("factor", 8.0)
        low, high = scaling.get("low_freq_factor", 1.0), scaling.get("high_freq_factor", 4.0)
        original = scaling.get("original_max_position_embeddings", 8192)
        factors = []
        for pair in range(0, self.head_size, 2):
            turns = original / (2 * math.pi * self.rope_theta ** (pair / self.head_size))
            kept = min(1.0, max(0.0, (turns - low) / (high - low)))
            factors.append(1 / ((1 - kept) / factor + kept))
        return factors


def read_config(name: str, config: dict[str, Any]) -> LlamaConfig:
    """Return a parsed config.json, or refuse a model that cannot be converted."""
    architectures = config.get("architectures") or [config.get("model_type", "unknown")]
    if architectures[0] not in ("LlamaForCausalLM", "llama"):
        raise BadInput(
            f"{name} holds safetensors of the architecture {architectures[0]}, and only Llama "
            f"(LlamaForCausalLM) is converted here. {USE_THE_SCRIPT}"
        )
    if "quantization_config" in config:
        raise BadInput(
            f"{name} holds quantised safetensors, which are not converted. {USE_THE_SCRIPT}"
        )
    # transformers 5 moved the base and the scaling into one object.
    if rope := config.get("rope_parameters"):
        config = {**config, "rope_theta": rope.get("rope_theta", 10000.0), "rope_scaling": rope}
    try:
        found = LlamaConfig.model_validate(config)
    except ValidationError as error:
        key = error.errors()[0]["loc"][0]
        raise BadInput(f"The config.json of {name} has no usable {key}. {USE_THE_SCRIPT}") from None
    if found.rope_type not in ("default", "linear", "llama3"):
        raise BadInput(
            f"{name} uses {found.rope_type} RoPE, which is not converted. {USE_THE_SCRIPT}"
        )
    return found
