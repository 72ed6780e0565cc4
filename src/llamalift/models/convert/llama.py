"""Llama safetensors to a 16-bit GGUF, one tensor at a time."""

import json
import math
import os
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGML_QUANT_VERSION, GGUFWriter, LlamaFileType, RopeScalingType
from numpy.typing import NDArray

from llamalift.errors import BadInput
from llamalift.files import read_json
from llamalift.models.convert.llama_config import USE_THE_SCRIPT, LlamaConfig, read_config
from llamalift.models.convert.vocabulary import write_vocabulary
from llamalift.values.progress import Progress, Report

_MAX_INDEX_BYTES = 100 << 20
_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_WHOLE_MODEL = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
}
_EACH_LAYER = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}


@dataclass(frozen=True)
class _Tensor:
    file: Path
    offset: int
    stored_as: str
    shape: tuple[int, ...]

    @property
    def dtype(self) -> np.dtype[Any]:
        # llama.cpp wants norms and biases in 32 bits.
        return np.dtype(np.float32 if len(self.shape) == 1 else np.float16)

    def load(self) -> NDArray[Any]:
        raw = np.fromfile(
            self.file, _STORED_AS[self.stored_as], math.prod(self.shape), offset=self.offset
        )
        if self.stored_as == "BF16":  # the upper half of a 32-bit float
            raw = (raw.astype(np.uint32) << 16).view(np.float32)
        return raw.astype(self.dtype).reshape(self.shape)


def convert(name: str, weights: list[Path], target: Path, report: Report) -> None:
    """Write the GGUF file `target`. The `weights` lie beside config.json and tokenizer.json."""
    folder = weights[0].parent
    config = read_config(name, read_json(folder / "config.json"))
    tensors = _index(name, weights, config)
    temporary = target.with_name(f"{target.name}.part")
    writer = GGUFWriter(temporary, "llama")
    try:
        _write_shape(writer, config)
        write_vocabulary(writer, name, folder, config)
        factors = np.array(config.rope_factors() if config.rope_type == "llama3" else [], "<f4")
        if factors.size:
            writer.add_tensor_info(
                "rope_freqs.weight", [factors.size], factors.dtype, factors.nbytes
            )
        sizes = {key: math.prod(t.shape) * t.dtype.itemsize for key, t in tensors.items()}
        for key, tensor in tensors.items():
            writer.add_tensor_info(key, tensor.shape, tensor.dtype, sizes[key])
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        if factors.size:
            writer.write_tensor_data(factors)
        done = 0
        for key, tensor in tensors.items():
            rotary = ".attn_q." in key or ".attn_k." in key
            values = tensor.load()
            writer.write_tensor_data(_interleave(values, config.head_size) if rotary else values)
            done += sizes[key]
            report(Progress("converting to GGUF", done, sum(sizes.values())))
        writer.close()
        os.replace(temporary, target)
    finally:
        writer.close()
        temporary.unlink(missing_ok=True)


def _interleave(values: NDArray[Any], head_size: int) -> NDArray[Any]:
    """Reorder a head's rows for llama.cpp, which rotates neighbours.

    Transformers rotates row i with row i + half.
    """
    within = np.arange(head_size).reshape(2, -1).T.ravel()
    rows = np.add.outer(np.arange(0, len(values), head_size), within).ravel()
    ordered: NDArray[Any] = values[rows]
    return ordered


def _write_shape(writer: GGUFWriter, config: LlamaConfig) -> None:
    writer.add_file_type(LlamaFileType.MOSTLY_F16)
    writer.add_quantization_version(GGML_QUANT_VERSION)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.kv_heads)
    writer.add_key_length(config.head_size)
    writer.add_value_length(config.head_size)
    writer.add_rope_dimension_count(config.head_size)
    writer.add_rope_freq_base(config.rope_theta)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    if config.rope_scaling and config.rope_type == "linear":
        writer.add_rope_scaling_type(RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(config.rope_scaling["factor"])


def _index(name: str, weights: list[Path], config: LlamaConfig) -> dict[str, _Tensor]:
    """Return the tensors under their GGUF names."""
    tensors = {}
    for file in weights:
        for key, tensor in _read_safetensors(name, file).items():
            stem, _, ending = key.rpartition(".")
            layer = re.fullmatch(r"model\.layers\.(\d+)\.(.+)", stem)
            if stem in _WHOLE_MODEL:
                tensors[f"{_WHOLE_MODEL[stem]}.{ending}"] = tensor
            elif layer and layer[2] in _EACH_LAYER:
                tensors[f"blk.{layer[1]}.{_EACH_LAYER[layer[2]]}.{ending}"] = tensor
            elif ending != "inv_freq":  # llama.cpp computes these itself
                raise BadInput(f"{name} has a tensor that Llama lacks, {key}. {USE_THE_SCRIPT}")
    layers = range(config.num_hidden_layers)
    needed = ["token_embd", "output_norm"]
    needed += [f"blk.{n}.{part}" for n in layers for part in _EACH_LAYER.values()]
    if missing := [stem for stem in needed if f"{stem}.weight" not in tensors]:
        raise BadInput(f"{name} lacks the weights of {missing[0]}. Check that no file is missing.")
    return dict(sorted(tensors.items()))


def _read_safetensors(name: str, file: Path) -> dict[str, _Tensor]:
    damaged = BadInput(f"{file.name} of {name} is cut short or is not safetensors. Fetch it again.")
    try:
        with file.open("rb") as stream:
            (length,) = struct.unpack("<Q", stream.read(8))
            entries = json.loads(stream.read(min(length, _MAX_INDEX_BYTES)))
        entries.pop("__metadata__", None)
        end = max(entry["data_offsets"][1] for entry in entries.values())
    except (struct.error, ValueError, KeyError, TypeError, AttributeError):
        raise damaged from None
    if 8 + length + end > file.stat().st_size:
        raise damaged
    if strange := {entry["dtype"] for entry in entries.values()} - set(_STORED_AS):
        raise BadInput(
            f"{name} holds {min(strange)} weights, which are not converted. {USE_THE_SCRIPT}"
        )
    return {
        key: _Tensor(
            file, 8 + length + entry["data_offsets"][0], entry["dtype"], (*entry["shape"],)
        )
        for key, entry in entries.items()
    }
