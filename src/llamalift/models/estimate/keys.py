"""The keys that llama.cpp's script writes for a config.json, as far as sizing reads them."""

from collections.abc import Mapping
from typing import Any

from llamalift.models.gguf.header import TensorForm

_TEXT_SECTIONS = ("text_config", "llm_config", "lm_config", "language_config", "lfm")
_SPELLINGS = {
    "block_count": "n_layers num_hidden_layers n_layer num_layers",
    "context_length": "max_position_embeddings n_ctx n_positions max_length max_sequence_length "
    "model_max_length max_seq_len seq_length",
    "embedding_length": "hidden_size n_embd dim d_model",
    "feed_forward_length": "intermediate_size n_inner hidden_dim d_ff ffn_hidden_size",
    "attention.head_count": "num_attention_heads n_head n_heads num_heads",
    "attention.head_count_kv": "num_key_value_heads n_kv_heads num_kv_heads",
    "attention.key_length": "head_dim d_kv",
    "attention.value_length": "v_head_dim head_dim d_kv",
    "attention.sliding_window": "sliding_window",
    "expert_count": "num_local_experts num_experts n_routed_experts",
    "expert_used_count": "num_experts_per_tok num_experts_per_token top_k_experts",
    "expert_feed_forward_length": "moe_intermediate_size",
    "vocab_size": "vocab_size",
}
CHECKED = frozenset({"bert", "gpt2", "llama", "qwen2", "qwen3", "qwen3moe"})


def text_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return a config.json with the keys of its language model at the top."""
    flat = dict(config)
    for section in _TEXT_SECTIONS:
        if isinstance(config.get(section), dict):
            flat |= config[section]
    return flat


def converted_keys(
    config: Mapping[str, Any], architecture: str, forms: Mapping[str, TensorForm]
) -> dict[str, Any]:
    """Return the keys of the converted file, without the architecture's prefix."""
    keys: dict[str, Any] = {"context_length": 1 << 20}
    for key, spellings in _SPELLINGS.items():
        found = [config[each] for each in spellings.split() if isinstance(config.get(each), int)]
        if found:
            keys[key] = found[0]
    return keys
