"""A LoRA adapter's tensors and its shape, by the rules of llama.cpp's src/llama-adapter.cpp."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from llamalift.errors import BadInput
from llamalift.models.gguf.header import MAX_NAME_BYTES, Header
from llamalift.values.catalog.builds import TENSOR_TYPES
from llamalift.values.shape import MAX_LAYERS, Shape

PEFT_CONFIG = "adapter_config.json"
EMBEDDINGS = "token_embd.weight"
OUTPUT = "output.weight"
_BLOCK = re.compile(r"blk\.(\d{1,4})\.(\w+_(?:ch)?exps)?")
# llama.cpp looks these up on the CPU, even at full offload.
_TABLE = re.compile(r"(\w+_embd|token_types)\.weight")
_HUB_PAGE = re.compile(r"https://huggingface\.co/(\w[\w.-]*/[\w.-]+)")
_CONVERT_AGAIN = "Convert it again with convert_lora_to_gguf.py, or give its PEFT folder."


class Update(NamedTuple):
    """What an adapter adds to one matrix of its base."""

    dimensions: tuple[int, int]
    """That matrix's, in GGUF's order: the length of a row, then the number of rows."""
    size: int
    """The bytes of the update's two factors."""


def is_adapter(header: Header) -> bool:
    """Return whether a file is an adapter of any kind."""
    return header.metadata.get("general.type") == "adapter"


def read_adapter_shape(name: str, header: Header) -> Shape:
    """Return a GGUF adapter's shape, and refuse one that llama.cpp loads onto no model."""
    metadata = header.metadata
    if (kind := metadata.get("adapter.type")) != "lora":
        raise BadInput(f"{name} is an adapter of type {kind}, and llama.cpp loads only LoRA.")
    page = _HUB_PAGE.fullmatch(str(metadata.get("general.base_model.0.repo_url")))
    types = (TENSOR_TYPES.get(kind, [str(kind)])[0] for kind in sorted(header.types))
    return adapter_shape(
        read_updates(name, header),
        architecture=str(metadata.get("general.architecture")),
        tensor_types=" ".join(types),
        trained_on=page[1] if page else "",
    )


def read_updates(name: str, header: Header) -> dict[str, Update]:
    """Return a GGUF adapter's updates, by the name of the base's tensor."""
    updates = {}
    for tensor in header.tensors:
        target, _, factor = tensor.rpartition(".")
        if tensor.endswith("_norm.weight"):
            continue  # llama.cpp passes over these
        if factor not in ("lora_a", "lora_b"):
            raise BadInput(
                f"{name} holds {tensor}, which is no LoRA factor.", remedy=_CONVERT_AGAIN
            )
        updates[target] = _read_update(name, target, header)
    if not updates:
        raise BadInput(f"{name} adapts no tensor.", remedy=_CONVERT_AGAIN)
    return updates


def _read_update(name: str, target: str, header: Header) -> Update:
    factors = f"{target}.lora_a", f"{target}.lora_b"
    if not all(factor in header.tensors for factor in factors):
        raise BadInput(
            f"{name} has only one of the two factors of {target}.", remedy=_CONVERT_AGAIN
        )
    # A file may leave out dimensions of 1 at the end.
    a, b = ((*header.forms[factor].dimensions, 1, 1) for factor in factors)
    size = sum(header.tensors[factor] for factor in factors)
    if target.endswith(EMBEDDINGS):
        return Update((b[1], a[1]), size)
    if a[1] != b[0]:
        raise BadInput(
            f"{name} has factors of different ranks for {target}.", remedy=_CONVERT_AGAIN
        )
    return Update((a[0], b[1]), size)


def name_base(config: Mapping[str, object]) -> str:
    """Return the repository or folder that an adapter_config.json names as its base, or nothing."""
    name = str(config.get("base_model_name_or_path") or "").strip()
    return name if name.isprintable() and len(name) <= MAX_NAME_BYTES else ""


def no_model_but_adapter(name: str, trained_on: str) -> BadInput:
    """Return the error for an adapter that is given as a model."""
    base = f"its base, {trained_on}," if trained_on else "its base"
    return BadInput(
        f"{name} is a LoRA adapter, not a model.",
        remedy=f"Name {base} as source, and put this under lora.",
    )


def adapter_shape(
    updates: Mapping[str, Update], *, architecture: str, tensor_types: str, trained_on: str
) -> Shape:
    """Return the shape of an adapter with these updates. Its layers end with the last it adapts."""
    blocks = {name: match for name in updates if (match := _BLOCK.match(name))}
    count = min(MAX_LAYERS, max((int(match[1]) + 1 for match in blocks.values()), default=0))
    whole, experts = [0] * count, [0] * count
    for name, match in blocks.items():
        layer = min(int(match[1]), count - 1)
        whole[layer] += updates[name].size
        experts[layer] += updates[name].size if match[2] else 0
    total = sum(update.size for update in updates.values())
    inputs = sum(update.size for name, update in updates.items() if _TABLE.fullmatch(name))
    widest = max((updates[name].dimensions[1] for name in blocks), default=0)
    return Shape(
        architecture=architecture,
        adapter=True,
        trained_on=trained_on,
        layers=count,
        trained_context=1,
        vocabulary=updates[OUTPUT].dimensions[1] if OUTPUT in updates else 0,
        tensor_types=tensor_types,
        tensor_bytes=total,
        gpu_bytes=total - inputs,
        input_bytes=inputs,
        layer_bytes=tuple(whole),
        expert_bytes=tuple(experts) if any(experts) else (),
        # An update's product lies beside the matrix's own until the two are added.
        activations=widest,
    )
