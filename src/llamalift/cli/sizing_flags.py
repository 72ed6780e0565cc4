"""The flags that stand for a model's keys in a stack file, where they bear on its size."""

from typing import Annotated, Any

import typer

_KEYS = (
    "context",
    "parallel",
    "kv",
    "kv_type",
    "gpu_layers",
    "cpu_experts",
    "draft",
    "vision",
    "quantize",
    "lora",
)


def key_option(metavar: str, text: str) -> Any:
    """Return a flag for a key of the stack file. It is text, to take all that the key does."""
    return typer.Option(metavar=metavar, help=text)


def given_keys(**keys: str | None) -> dict[str, str]:
    """Return the keys whose flags were given."""
    return {key: value for key, value in keys.items() if value is not None}


def model_keys(command: typer.Context) -> dict[str, str]:
    """Return a model's keys from a command that takes MODEL and each of the flags for them."""
    flags = command.params
    return given_keys(source=flags["model"], **{key: flags[key] for key in _KEYS})


ContextFlag = Annotated[str | None, key_option("N", "Tokens for a request: 8192, 32k or max.")]
ParallelFlag = Annotated[str | None, key_option("N", "Requests served at once; 4 if unset.")]
KvFlag = Annotated[str | None, key_option("K", "shared, or per_slot.")]
KvTypeFlag = Annotated[str | None, key_option("T", "f16, q8_0, q4_0 and so on.")]
GpuFlag = Annotated[str | None, key_option("G", "A card such as a6000, or a size such as 24gb.")]
GpuLayersFlag = Annotated[str | None, key_option("N", "Layers on the GPUs.")]
CpuExpertsFlag = Annotated[str | None, key_option("N", "Layers whose experts stay in RAM.")]
DraftFlag = Annotated[
    str | None, key_option("SOURCE", "auto, mtp, eagle3, dflash, ngram or a source.")
]
QuantizeFlag = Annotated[
    str | None, key_option("TYPE", "Quantise it first: Q4_K_M, Q8_0 and so on.")
]
LoraFlag = Annotated[str | None, key_option("SOURCE", "A LoRA adapter, in GGUF or from PEFT.")]
VisionFlag = Annotated[str | None, key_option("SOURCE", "A vision projector, or auto.")]
