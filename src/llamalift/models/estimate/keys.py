"""The keys that llama.cpp's script writes for a checkpoint, as far as sizing reads them.

A config.json may leave a key to its class's default, which only the library transformers knows.
So whatever the tensors can tell is taken from them.
"""

import math
from array import array
from collections.abc import Mapping, Sequence
from typing import Any

from llamalift.models.estimate.config import count, layer_count, section
from llamalift.models.estimate.names import layer_of
from llamalift.models.estimate.tensors import EXPANDED_LATENT, Forms
from llamalift.models.gguf import layouts
from llamalift.values.shape import ENCODERS, MAX_LAYERS

Keys = dict[str, Any]

_SPELLINGS = {
    "context_length": "max_position_embeddings n_ctx n_positions max_length max_sequence_length "
    "model_max_length max_seq_len seq_length",
    "embedding_length": "hidden_size n_embd dim d_model",
    "attention.head_count": "num_attention_heads n_head n_heads num_heads",
    "attention.head_count_kv": "num_key_value_heads n_kv_heads num_kv_heads multi_query_group_num",
    "attention.key_length": "head_dim d_kv attention_head_dim kv_channels",
    "attention.value_length": "v_head_dim",
    "attention.sliding_window": "sliding_window",
    "attention.shared_kv_layers": "num_kv_shared_layers",
    "attention.indexer.key_length": "index_head_dim",
    "embedding_length_per_layer_input": "hidden_size_per_layer_input",
    "expert_count": "num_local_experts num_experts n_routed_experts moe_num_experts",
    "expert_used_count": "num_experts_per_tok num_experts_per_token top_k_experts moe_topk moe_k",
    "hyper_connection.count": "hc_mult",
    "num_loops": "num_loops",
    "shortconv.l_cache": "conv_L_cache",
    "ssm.state_size": "linear_key_head_dim ssm_state_size state_size mamba_d_state d_state",
    "ssm.group_count": "linear_num_key_heads n_groups mamba_n_groups",
}
_CHECKED = """
    afmoe arcee bloom chatglm cohere2 cohere2moe command-r deepseek2 deepseek32 ernie4_5
    ernie4_5-moe exaone-moe exaone4 falcon falcon-h1 gemma gemma2 gemma3 gemma3n gemma4 glm-dsa glm4
    glm4moe gpt-oss gpt2 gptneox granite granitehybrid granitemoe jais2 jamba lfm2 lfm2moe llama
    llama4 mamba mamba2 minicpm3 minimax-m2 mistral3 nemotron nemotron_h nemotron_h_moe olmo olmo2
    olmoe phi2 phi3 qwen2 qwen2moe qwen2vl qwen3 qwen35 qwen35moe qwen3moe qwen3next qwen3vl
    qwen3vlmoe seed_oss smollm3 stablelm starcoder starcoder2
"""
CHECKED = frozenset({*_CHECKED.split(), *ENCODERS})
"""For these, the tests hold the keys against the script's, or there is no cache to size."""

# For a config.json that names none.
_DEFAULT_CONTEXTS = {"gemma3": 131072, "t5": 512, "t5encoder": 512}
_USUAL_CONTEXT = 2048
_USUAL_HEAD = 128
_RECURRENT_CONTEXT = 1 << 20


def named_keys(config: Mapping[str, Any]) -> Keys:
    """Return the keys that a config.json states itself."""
    found = {key: count(config, spellings) for key, spellings in _SPELLINGS.items()}
    found["block_count"] = layer_count(config)
    return {key: value for key, value in found.items() if value}


def converted_keys(config: Mapping[str, Any], architecture: str, forms: Forms) -> Keys:
    """Return the keys of the converted file, without the architecture's prefix."""
    keys = named_keys(config)
    held = max((layer_of(name) or 0 for name in forms), default=0) + 1
    own = keys.get("block_count", held)
    keys |= {"block_count": max(own, held), "nextn_predict_layers": max(0, held - own)}
    keys.setdefault("embedding_length", _row(forms, "token_embd"))
    keys["vocab_size"] = _rows(forms, "token_embd") or count(config, "vocab_size")
    keys["context_length"] = _context(keys, config, architecture)
    keys["rope.scaling.original_context_length"] = _original_context(config, architecture)
    blocks = [f"blk.{n}" for n in range(min(keys["block_count"], MAX_LAYERS))]
    keys |= _feed_forward(config, forms, blocks)
    keys |= _state(keys, config, architecture, forms, blocks)
    if architecture in layouts.RECURRENT:
        return {key: value for key, value in keys.items() if not key.startswith("attention.")}
    keys |= _head_sizes(keys, config, architecture, forms, blocks)
    keys |= _cached_heads(keys, architecture, forms, blocks)
    return keys | _windows(config, architecture)


def _row(forms: Forms, name: str) -> int:
    """Return a matrix's inputs, or 0 if there is no such matrix."""
    form = forms.get(f"{name}.weight")
    return form.row if form else 0


def _rows(forms: Forms, name: str) -> int:
    """Return a matrix's outputs, or 0 if there is no such matrix."""
    form = forms.get(f"{name}.weight")
    return form.values // form.row if form and form.row else 0


def _context(keys: Keys, config: Mapping[str, Any], architecture: str) -> int:
    if architecture in layouts.RECURRENT:
        return _RECURRENT_CONTEXT
    if architecture == "falcon":
        return _USUAL_CONTEXT
    if architecture in ("bloom", "chatglm"):
        return count(config, "seq_length") or int(keys["embedding_length"])
    length: int = keys.get("context_length", _DEFAULT_CONTEXTS.get(architecture, _USUAL_CONTEXT))
    if config.get("model_type") in ("roberta", "xlm-roberta", "camembert"):
        # Their positions start after the padding token's.
        return length - 1 - count(config, "pad_token_id")
    return length


def _original_context(config: Mapping[str, Any], architecture: str) -> int:
    rope = section(config, "rope_parameters") or section(config, "rope_scaling")
    rope = section(rope, "full_attention") or rope
    if architecture != "phi3" and rope.get("rope_type", rope.get("type")) != "yarn":
        return 0
    return count({**config, **rope}, "original_max_position_embeddings")


def _feed_forward(config: Mapping[str, Any], forms: Forms, blocks: Sequence[str]) -> Keys:
    """Return the inner width of each layer's dense part, its experts and its shared expert."""
    dense, experts, shared = (
        [_row(forms, f"{block}.ffn_down{suffix}") for block in blocks]
        for suffix in ("", "_exps", "_shexp")
    )
    if not any(dense + experts):
        # Its tensors have other names, or it has no such part.
        return {
            "feed_forward_length": count(config, "intermediate_size d_ff ffn_hidden_size n_inner"),
            "expert_feed_forward_length": count(config, "moe_intermediate_size"),
        }
    return {
        "feed_forward_length": array("Q", map(max, dense, experts)),
        "expert_feed_forward_length": max(experts),
        "expert_shared_feed_forward_length": max(shared),
    }


def _state(
    keys: Keys, config: Mapping[str, Any], architecture: str, forms: Forms, blocks: Sequence[str]
) -> Keys:
    """Return the keys that size a recurrent layer's state."""
    if "rwkv" in architecture:
        return {"wkv.head_size": count(config, "head_size head_dim") or 64}
    if head := count(section(config, "linear_attn_config"), "head_dim"):
        return {"kda.head_dim": head}
    if "shortconv.l_cache" in keys:
        return {}
    # A convolution has a channel for each inner value, and two for each value of a group's state.
    channels = max(_rows(forms, f"{block}.ssm_conv1d") for block in blocks)
    size = keys.get("ssm.state_size", 16 if architecture in ("mamba", "jamba") else 128)
    return {
        "ssm.inner_size": max(0, channels - 2 * keys.get("ssm.group_count", 0) * size),
        "ssm.state_size": size,
        "ssm.conv_kernel": max(_row(forms, f"{block}.ssm_conv1d") for block in blocks),
    }


def _head_sizes(
    keys: Keys, config: Mapping[str, Any], architecture: str, forms: Forms, blocks: Sequence[str]
) -> Keys:
    """Return the number of heads, and the lengths of a key and of a value."""
    latent, rotated = count(config, "kv_lora_rank"), count(config, "qk_rope_head_dim")
    expanded = count(config, "qk_nope_head_dim") + rotated
    if latent and architecture in EXPANDED_LATENT:
        return {"attention.key_length": expanded}
    if latent:
        return {
            "attention.head_count_kv": 1,
            "attention.key_length": latent + rotated,
            "attention.value_length": latent,
            "attention.key_length_mla": expanded,
        }
    # Where each head's keys are normed, the norm has the length of one.
    norm = max(_row(forms, f"{block}.attn_k_norm") for block in blocks)
    joined = max(_row(forms, f"{block}.attn_output") for block in blocks)
    heads = keys.get("attention.head_count", 0)
    key = keys.get("attention.key_length")
    if not key and heads:
        key = (joined or keys["embedding_length"]) // heads
    key = key or norm or _USUAL_HEAD
    sizes = {"attention.head_count": heads or joined // key}
    if architecture == "gemma4":
        sizes |= {"attention.key_length_swa": key, "attention.value_length_swa": key}
        key = norm or key
    value = keys.get("attention.value_length", key)
    return sizes | {"attention.key_length": key, "attention.value_length": value}


def _cached_heads(keys: Keys, architecture: str, forms: Forms, blocks: Sequence[str]) -> Keys:
    """Return each layer's heads of keys, with none for a layer that does not attend."""
    heads: int = keys.get("attention.head_count", 0)
    named: int = keys.get("attention.head_count_kv", heads)
    is_hybrid = any(_row(forms, f"{block}.ssm_conv1d") for block in blocks)

    def heads_of(block: str) -> int:
        key: int = keys["attention.key_length"] or 1
        if architecture == "gemma4":
            key = _row(forms, f"{block}.attn_k_norm") or key
        if rows := _rows(forms, f"{block}.attn_k"):
            return math.ceil(rows / key)
        if is_hybrid and not _row(forms, f"{block}.attn_output"):
            return 0
        if (rows := _rows(forms, f"{block}.attn_qkv")) > heads * key:
            return math.ceil((rows - heads * key) / (2 * key))
        return named

    found = [heads_of(block) for block in blocks]
    if architecture not in CHECKED:
        return {"attention.head_count_kv": max(named, *found)}
    if architecture in layouts.ATTENTION_INTERVAL:
        recurrent = array("B", (not each for each in found))
        return {"attention.head_count_kv": max(found), "attention.recurrent_layers": recurrent}
    return {"attention.head_count_kv": array("Q", found)}


def _windows(config: Mapping[str, Any], architecture: str) -> Keys:
    """Return the keys that say which layers see only a window of tokens."""
    kinds = config.get("layer_types")
    kinds = kinds if isinstance(kinds, list) else []
    if architecture == "llama4":
        # Its window has a fixed length, so the key only turns it on or off.
        return {"attention.sliding_window": int(not kinds or "chunked_attention" in kinds)}
    if config.get("sliding_window_pattern") == 1:
        return {"attention.sliding_window": 0}
    if not kinds:
        return {}
    slides = array("B", (kind == "sliding_attention" for kind in kinds))
    return {"attention.sliding_window_pattern": slides}
