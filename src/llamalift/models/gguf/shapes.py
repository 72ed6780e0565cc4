"""A model's shape, from the headers of its files."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from llamalift.debug import suppress
from llamalift.errors import BadInput
from llamalift.files import fingerprint, read_json, write_whole
from llamalift.folders import cache_folder
from llamalift.models.gguf.adapters import is_adapter, read_adapter_shape
from llamalift.models.gguf.caches import cache_columns, score_fields
from llamalift.models.gguf.header import Header, Read, read_header
from llamalift.models.gguf.layers import Layers
from llamalift.models.gguf.layouts import COMPRESSED, DRAFT_HEADS
from llamalift.values.catalog.builds import TENSOR_TYPES
from llamalift.values.lock import ModelFile
from llamalift.values.shape import Shape

PROJECTOR = "clip"
# Raise it whenever the same header would give another shape.
_FORMAT = 4
# llama.cpp looks these up on the CPU, even at full offload.
_INPUT_TENSORS = (
    "token_embd.",
    "position_embd.",
    "token_types.",
    "per_layer_token_embd.",
    "value_embd.",
    "mask_embd.",
    "masked_embd_",
)
# Where a file has no output layer, llama.cpp puts a copy of the embeddings on the GPU in its
# place. It makes none for these: the encoders predict no token, BitNet reads the table itself,
# and a draft head borrows its model's.
_NO_OUTPUT_COPY = (
    "bert",
    "bitnet",
    "dflash",
    "eagle3",
    "eurobert",
    "jina-bert-v2",
    "jina-bert-v3",
    "modern-bert",
    "neo-bert",
    "nomic-bert",
    "nomic-bert-moe",
    "vllm-decision2",
)
_POOLINGS = {0: "none", 1: "mean", 2: "cls", 3: "last", 4: "rank"}
_CLASSIFIER_TENSORS = ("cls.weight", "cls.output.weight")
_BLOCK = re.compile(r"blk\.(\d{1,4})\.(ffn_(?:up|down|gate|gate_up)_(?:ch)?exps)?")
# Others take images of any size, and llama.cpp makes room for 46 x 46 tokens of 4 patches.
_FIXED_SIZE_PROJECTORS = ("gemma3", "idefics3", "internvl", "ldp", "ldpv2", "llama4", "mlp")
_PATCHES = 46 * 46 * 4


def read_shape(files: Sequence[ModelFile], readers: Sequence[Read]) -> Shape:
    """Return the shape of the model that these files make up, with a reader for each."""
    pairs = zip(files, readers, strict=True)
    return shape_of(files[0].path, [read_header(f.path, f.size, read) for f, read in pairs])


def cached_shape(where: str, files: Sequence[ModelFile], readers: Sequence[Read]) -> Shape:
    """Return the shape of remote files, from the cache where their checksums tell them apart."""
    if not all(file.sha256 for file in files):
        return read_shape(files, readers)
    name = fingerprint([where, [file.plain() for file in files]], 32)
    path = cache_folder() / "shapes" / f"{name}.json"
    if (stored := read_json(path)).get("format") == _FORMAT:
        with suppress(ValueError):
            return Shape.model_validate(stored.get("shape"))
    shape = read_shape(files, readers)
    with suppress(OSError):
        write_whole(path, json.dumps({"format": _FORMAT, "shape": shape.plain()}))
    return shape


def shape_of(name: str, shards: Sequence[Header], *, exact: bool = True) -> Shape:
    """Return a model's shape from the headers of its parts, or refuse what is no model.

    A header that is not `exact` may lack keys, so its caches are only bounded from above.
    """
    metadata = shards[0].metadata
    if (count := metadata.get("split.count") or 1) != len(shards):
        raise BadInput(
            f"{name} is one of {count} parts. Keep them together under their own names, "
            "which end in -00001-of-0000N.gguf."
        )
    if is_adapter(shards[0]):
        return read_adapter_shape(name, shards[0])
    architecture = str(metadata.get("general.architecture"))
    own = {key.removeprefix(f"{architecture}."): value for key, value in metadata.items()}
    tensors = {tensor: size for shard in shards for tensor, size in shard.tensors.items()}
    types = sorted({kind for shard in shards for kind in shard.types})
    try:
        if architecture == PROJECTOR:
            fields = _projector(own, sum(tensors.values()))
        else:
            if architecture in COMPRESSED and not any(".nextn." in each for each in tensors):
                # The first files of DeepSeek V4 name a prediction layer that they do not hold.
                own["nextn_predict_layers"] = 0
            layers = Layers(architecture, own, exact=exact)
            fields = {**_weights(tensors, layers), **_caches(layers), **_words(shards[0], own)}
            fields |= _purpose(tensors, own)
        return Shape(
            architecture=architecture,
            tensor_types=" ".join(TENSOR_TYPES.get(kind, [str(kind)])[0] for kind in types),
            tensor_bytes=sum(tensors.values()),
            **fields,
        )
    except (ArithmeticError, KeyError, TypeError, ValueError):
        raise BadInput(
            f"{name} is not a language model: its header (architecture {architecture}) gives no "
            "usable layers, context or vocabulary. An adapter or a vocabulary cannot be served "
            "alone: choose the model's main file."
        ) from None


def _weights(tensors: Mapping[str, int], layers: Layers) -> dict[str, Any]:
    """Return the fields of a shape that say where its weights go."""
    whole, experts = [0] * layers.count, [0] * layers.count
    inputs = idle = 0
    for name, size in tensors.items():
        match = _BLOCK.match(name)
        if name.startswith(_INPUT_TENSORS):
            inputs += size
        elif match and int(match[1]) >= layers.run:
            idle += size
        elif match:
            whole[int(match[1])] += size
            experts[int(match[1])] += size if match[2] else 0
    copied = "output.weight" not in tensors and layers.architecture not in _NO_OUTPUT_COPY
    tied = tensors.get("token_embd.weight", 0) if copied else 0
    return {
        "gpu_bytes": sum(tensors.values()) - inputs - idle + tied,
        "input_bytes": inputs,
        "idle_bytes": idle,
        "layer_bytes": whole,
        "expert_bytes": experts if any(experts) else (),
        **(_expert_counts(layers) if any(experts) else {}),
    }


def _expert_counts(layers: Layers) -> dict[str, int]:
    """Return how many experts a layer has and uses. Where layers differ, the fewest are used."""
    count = layers.number("expert_count")
    used = min(filter(None, layers.each("expert_used_count")), default=0)
    return {"experts": count, "used_experts": used} if 0 < used <= count else {}


def _caches(layers: Layers) -> dict[str, Any]:
    columns = cache_columns(layers)
    return {
        **{name: values for name, values in columns.items() if any(values)},
        **score_fields(layers),
        "known": layers.known,
        "possible_window": 0 if layers.known else layers.number("attention.sliding_window"),
        "layers": layers.count,
        "trained_context": layers.number("context_length"),
        "original_context": layers.number("rope.scaling.original_context_length"),
        "heads": max(layers.heads),
        "head_size": layers.head_size(),
        "activations": layers.activations(),
        "width": _width(layers),
    }


def _width(layers: Layers) -> int:
    """Return the width of the hidden states that a model gives, or that a head reads."""
    if layers.architecture == "gemma4-assistant":
        return layers.number("embedding_length_out")
    return layers.number("target_hidden_size") or layers.number("embedding_length")


def _purpose(tensors: Mapping[str, int], own: Mapping[str, Any]) -> dict[str, Any]:
    pooling = own.get("pooling_type")
    return {
        "pooling": _POOLINGS.get(pooling, "") if isinstance(pooling, int) else "",
        "classifier": any(name in tensors for name in _CLASSIFIER_TENSORS),
    }


def _words(header: Header, own: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of a shape that tell its vocabulary from another."""
    marks = {"kind": str(own.get("tokenizer.ggml.model"))}
    for token in ("bos", "eos"):
        if (added := own.get(f"tokenizer.ggml.add_{token}_token")) is not None:
            marks[token] = str(own.get(f"tokenizer.ggml.{token}_token_id") if added else "none")
    marks |= {f"first {count}": digest for count, digest in header.token_digests.items()}
    tokens = own.get("tokenizer.ggml.tokens")
    if own["general.architecture"] in DRAFT_HEADS:
        # A head may leave the vocabulary to its model.
        own = {"vocab_size": 0, **own}
    return {"vocabulary": len(tokens) if tokens else own["vocab_size"], "tokenizer": marks}


def _projector(own: Mapping[str, Any], weights: int) -> dict[str, Any]:
    """Return the fields of a vision or audio projector's shape."""

    def largest(key: str) -> int:
        return max(int(own.get(f"{sense}.{key}", 0)) for sense in ("vision", "audio"))

    patch = largest("patch_size") or 1
    patches = (largest("image_size") // patch) ** 2
    if own.get("projector_type", "mlp") not in _FIXED_SIZE_PROJECTORS or not patches:
        patches = max(patches, _PATCHES)
    width, inner = largest("embedding_length"), largest("feed_forward_length")
    return {
        "layers": 0,
        "trained_context": patches,
        "gpu_bytes": weights,
        "heads": largest("attention.head_count"),
        "activations": 6 * width + 3 * inner + 6 * patch * patch,
    }
