"""The tensors that llama.cpp's script writes for a checkpoint."""

import re
from collections.abc import Mapping
from typing import Any

from llamalift.models.estimate.config import count, layer_count, section
from llamalift.models.estimate.names import UNPLACED, gguf_name, layer_of
from llamalift.models.estimate.quantised import KINDS
from llamalift.models.estimate.stored import StoredTensor
from llamalift.models.gguf.header import TensorForm

Forms = dict[str, TensorForm]

EXPANDED_LATENT = ("minicpm3", "plm")
"""Their attention is latent, and yet llama.cpp caches whole keys and values."""

_EXPERT = re.compile(r"(?<=experts)\.\d+")
_KEPT_AT_32_BITS = re.compile(
    r"ffn_gate_inp|ssm_conv1d|position_embd|token_types|_coefs|indexer\.proj|norm\.weight$"
    r"|(?<!\.weight)$"
)
_NO_PREDICTION_LAYERS = ("deepseek2", "ernie4_5-moe", "qwen2")
_NO_OUTPUT = ("gemma", "gemma2")


def converted_tensors(
    stored: Mapping[str, StoredTensor],
    config: Mapping[str, Any],
    architecture: str,
    float_type: str = "F16",
) -> Forms:
    """Return the tensors that the script writes, with the experts of each layer stacked."""
    stacks: dict[str, list[StoredTensor]] = {}
    # A reranker keeps its pooler: see `correct_names` in onhost/convert/runner.py.
    pooler = "classifier." if "classifier.weight" in stored else "pooler."
    for stored_name, tensor in stored.items():
        source = stored_name.replace("bert.pooler.", pooler)
        stacks.setdefault(_EXPERT.sub("", source), []).append(tensor)
    layers = layer_count(config)
    forms: Forms = {}
    for source, stack in stacks.items():
        name = gguf_name(source, layers)
        if name is None or _is_dropped(name, config, architecture):
            continue
        form = _unpacked(source, stack[0], config)
        if len(stack) > 1:
            form = form._replace(dimensions=(*form.dimensions, len(stack)))
        elif _is_transposed(source, form, config, architecture):
            first, second, *rest = form.dimensions
            form = form._replace(dimensions=(second, first, *rest))
        if len(form.dimensions) < 2 or _KEPT_AT_32_BITS.search(name):
            form = form._replace(kind=KINDS["F32"])
        elif form.kind == KINDS["F16"]:
            form = form._replace(kind=KINDS[float_type])
        _add(forms, name, form)
    if architecture not in EXPANDED_LATENT:
        _split_latent(forms, config)
    return forms


def _add(forms: Forms, name: str, form: TensorForm) -> None:
    """Add a tensor. Two of one name are joined if their rows are alike, as the script does."""
    earlier = forms.get(name)
    if earlier is None:
        forms[name] = form
    elif name == "token_embd.weight" and form == earlier:
        return  # T5 may hold it three times
    elif form.row == earlier.row > 0 and form.kind == earlier.kind:
        rows = (earlier.values + form.values) // form.row
        forms[name] = form._replace(dimensions=(form.row, rows))
    else:
        layer = layer_of(name)
        prefix = "" if layer is None else f"blk.{layer}."
        forms[f"{prefix}{UNPLACED}.{len(forms)}.weight"] = form


def _is_dropped(name: str, config: Mapping[str, Any], architecture: str) -> bool:
    if name == "output.weight":
        return architecture in _NO_OUTPUT
    if architecture not in _NO_PREDICTION_LAYERS or config.get("model_type") == "glm4_moe_lite":
        return False
    return 0 < layer_count(config) <= (layer_of(name) or 0)


def _unpacked(name: str, tensor: StoredTensor, config: Mapping[str, Any]) -> TensorForm:
    """Return a tensor's form, whatever the source's own quantisation has packed into its bytes.

    The two kinds of 4-bit floats stay as they are. All else becomes 16 bits.
    """
    dimensions = tensor.shape[::-1]
    if len(dimensions) < 2:
        return TensorForm(KINDS["F16"], dimensions)
    row, rows, *rest = dimensions
    settings = section(config, "quantization_config")
    if tensor.dtype == "I32" and name.endswith(".qweight"):
        return TensorForm(KINDS["F16"], (rows * 32 // _bits(settings), row))
    if tensor.dtype == "I32" and name.endswith(".weight_packed"):
        return TensorForm(KINDS["F16"], (row * 32 // _bits(settings), rows, *rest))
    if tensor.dtype == "U8" and name.endswith("_blocks"):
        return TensorForm(KINDS["MXFP4"], (2 * row * rows, *rest))
    if tensor.dtype == "U8" and settings.get("quant_method") == "bitnet":
        return TensorForm(KINDS["F16"], (row, 4 * rows))
    if tensor.dtype == "U8":
        return TensorForm(KINDS["NVFP4"], (2 * row, rows, *rest))
    if tensor.dtype == "I8" and config.get("expert_dtype") == "fp4":
        return TensorForm(KINDS["MXFP4"], (2 * row, rows, *rest))
    return TensorForm(KINDS["F16"], dimensions)


def _bits(settings: Mapping[str, Any]) -> int:
    """Return the bits of a packed integer, as GPTQ or compressed-tensors states them."""
    groups = section(settings, "config_groups")
    stated = [count(section(section(groups, name), "weights"), "num_bits") for name in groups]
    return min(filter(None, [count(settings, "bits"), *stated]), default=4)


def _is_transposed(
    name: str, form: TensorForm, config: Mapping[str, Any], architecture: str
) -> bool:
    """Return whether a matrix has its outputs along its rows, where ggml has its inputs."""
    if architecture == "gpt2":
        return len(form.dimensions) == 2 and bool(re.search(r"\.c_(attn|proj|fc)\.weight", name))
    if len(form.dimensions) != 3 or not name.endswith("_proj"):
        return False
    # Families differ in how they lay out all experts in one tensor.
    inputs_first = (form.row == count(config, "hidden_size")) != name.endswith("down_proj")
    return not inputs_first


def _split_latent(forms: Forms, config: Mapping[str, Any]) -> None:
    """Part the matrix that expands a latent into that of the keys and that of the values."""
    key, value = count(config, "qk_nope_head_dim"), count(config, "v_head_dim")
    for name in [name for name in forms if name.endswith("attn_kv_b.weight") and key and value]:
        form = forms.pop(name)
        share = form.values // (key + value)
        forms[name.replace("kv_b", "k_b")] = form._replace(dimensions=(key, share))
        rows = share * value // max(1, form.row)
        forms[name.replace("kv_b", "v_b")] = form._replace(dimensions=(form.row, rows))
