"""The size of a converted or quantised model, and the disk and RAM that making it takes.

The header that the result would have is built, and sized like that of any GGUF file.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from llamalift.errors import BadInput
from llamalift.models.estimate.config import text_config
from llamalift.models.estimate.keys import CHECKED, converted_keys
from llamalift.models.estimate.purpose import converted_pooling
from llamalift.models.estimate.quantised import KINDS, ModelTraits, bytes_of, quantise
from llamalift.models.estimate.stored import StoredTensor, read_tensors
from llamalift.models.estimate.tensors import Forms, converted_tensors
from llamalift.models.gguf.header import Header, TensorForm
from llamalift.models.gguf.layers import Layers
from llamalift.models.gguf.shapes import shape_of
from llamalift.models.sources.checkpoint import Checkpoint
from llamalift.spec.quantize import FLOAT_TYPES
from llamalift.values.shape import Shape

# Both tools work on one tensor at a time, of which they hold several copies.
_SCRIPT_BYTES = 768 << 20
_SCRIPT_BYTES_PER_VALUE = 9
_UNPACKING_BYTES_PER_VALUE = 3
_QUANTISER_BYTES = 256 << 20
_QUANTISER_BYTES_PER_VALUE = 8
_DENSE_MODULE = re.compile(r"\d_Dense/model\.safetensors")


@dataclass(frozen=True)
class Estimate:
    """What a recipe will make, and what it needs meanwhile."""

    shape: Shape
    scratch_bytes: int
    """The 16-bit file that lies on the disk while it is quantised."""
    ram_bytes: int
    """The most system memory that converting or quantising takes."""


def estimate_conversion(
    checkpoint: Checkpoint, architecture: str, weights: Sequence[str], quantize: str | None
) -> Estimate:
    """Return what converting a checkpoint gives, from its config.json and its files' headers.

    `architecture` is the name that the GGUF file will have for it, and `weights` are the paths of
    the safetensors files. Without `quantize` the result has 16 bits.
    """
    name = checkpoint.name
    config = text_config(checkpoint.config)
    # The script writes these types itself.
    written = quantize if quantize in FLOAT_TYPES else None
    stored = read_tensors(checkpoint, weights) | _read_dense_modules(checkpoint)
    forms = converted_tensors(stored, config, architecture, written or "F16")
    if not _largest(forms):
        raise BadInput(
            f"The safetensors of {name} hold no weights of a language model.",
            remedy="Name the folder or repository of the whole model.",
        )
    pooling = converted_pooling(checkpoint, config, architecture)
    keys = converted_keys(config, architecture, forms)
    if pooling == "rank":
        # The script makes the classifier of the rows for "yes" and "no".
        answers = TensorForm(KINDS[written or "F16"], (keys["embedding_length"], 2))
        forms.setdefault("cls.output.weight", answers)
    keys["general.architecture"] = architecture
    header = _with_forms(Header(keys, {}, frozenset(), {}), forms)
    exact = architecture in CHECKED
    try:
        shape = shape_of(name, [header], exact=exact)
    except BadInput:
        raise BadInput(
            f"The config.json of {name} gives no usable layers, width or context.",
            remedy="Put the model's own config.json beside its safetensors, or name a GGUF file.",
        ) from None
    scratch = 0
    if quantize and not written:
        scratch = shape.tensor_bytes
        shape = _quantised_shape(name, header, quantize, exact=exact)
    # Only the script can tell which tokens it will write, so the shape has no marks of them.
    shape = shape.model_copy(update={"pooling": pooling, "tokenizer": {}})
    return Estimate(shape, scratch, _script_ram(forms, unpacks="quantization_config" in config))


def estimate_quantising(name: str, shards: Sequence[Header], quantize: str) -> Estimate:
    """Return what quantising a GGUF model gives, from the headers of its files."""
    shape_of(name, shards)  # refuses what is no model
    forms = {tensor: form for shard in shards for tensor, form in shard.forms.items()}
    if unknown := {form.kind for form in forms.values()} - set(KINDS.values()):
        raise BadInput(
            f"{name} holds tensors of the type {min(unknown)}, which llamalift does not know.",
            remedy="Name the model's safetensors or its 16-bit file, or leave quantize out.",
        )
    joined = replace(shards[0], metadata={**shards[0].metadata, "split.count": 1}, forms=forms)
    ram = _QUANTISER_BYTES + _QUANTISER_BYTES_PER_VALUE * _largest(forms)
    return Estimate(_quantised_shape(name, joined, quantize, exact=True), 0, ram)


def _read_dense_modules(checkpoint: Checkpoint) -> dict[str, StoredTensor]:
    """Return the layers that sentence-transformers puts after the pooling."""
    return {
        f"{path.partition('/')[0]}.{name}": tensor
        for path in filter(_DENSE_MODULE.fullmatch, checkpoint.sizes)
        for name, tensor in read_tensors(checkpoint, [path]).items()
    }


def _quantised_shape(name: str, header: Header, quantize: str, *, exact: bool) -> Shape:
    architecture = header.metadata["general.architecture"]
    own = {key.removeprefix(f"{architecture}."): value for key, value in header.metadata.items()}
    layers = Layers(architecture, own, exact=exact)
    heads_per_key = layers.heads[0] // layers.kv_heads[0] if layers.kv_heads[0] else 0
    experts = layers.number("expert_count")
    traits = ModelTraits(architecture, layers.stored, experts, heads_per_key, exact)
    result = _with_forms(header, quantise(header.forms, quantize, traits))
    return shape_of(name, [result], exact=exact)


def _with_forms(header: Header, forms: Forms) -> Header:
    sizes = {name: bytes_of(form) for name, form in forms.items()}
    types = frozenset(form.kind for form in forms.values())
    return replace(header, tensors=sizes, types=types, forms=forms)


def _script_ram(forms: Forms, *, unpacks: bool) -> int:
    """Return the script's peak, which is above the quantiser's. It holds all NVFP4 at once."""
    repacked = sum(bytes_of(form) for form in forms.values() if form.kind == KINDS["NVFP4"])
    per_value = _SCRIPT_BYTES_PER_VALUE
    if unpacks:
        per_value += _UNPACKING_BYTES_PER_VALUE
    return _SCRIPT_BYTES + per_value * _largest(forms) + repacked


def _largest(forms: Forms) -> int:
    return max((form.values for form in forms.values()), default=0)
