"""What llama.cpp's script calls a checkpoint's tensors.

A tensor gets its real name only where that decides its type, its device or the size of a cache.
"""

import re

UNPLACED = "unplaced"
"""In the name of a tensor whose real name is not known."""

# Towers for images and sound, as the script's `filter_tensors` lists them; then buffers, the
# scales of quantised weights, and the heads that trained an encoder.
_LEFT_OUT = re.compile(
    r"^(model\.)?(mlp|sound_|(vit|vpm|siglip2|conformer|connector|merger|resampler)\.)"
    r"|(visual|vision|audio|talker|token2wav|code2wav|projector)\."
    r"|vision_|audio_|image_newline|patch_embed|patch_merge"
    r"|(\batt(entio)?n\.(masked_)?bias|inv_freq|position_ids)$"
    r"|(\.(qzeros|scales|g_idx|input_(global_)?scale|weight_(\w*scale\w*|shape|zero_point)))$"
    r"|_(scales|scale_inv)$"
    r"|pooler\.dense|^cls\.(predictions|seq_relationship)|^lm_head\.(dense|layer_norm)"
    r"|^vocab_(transform|layer_norm)|^decoder\.(weight|bias)"
)
_LAYER = re.compile(r"(?:^|\.)(?:layers?|h|blocks?)\.(\d{1,4})\.(.+)")
_PREDICTOR = re.compile(r"^(?:model\.)?mtp\w*\.(?:layers\.)?(\d{1,4}\.)?(.+)")
_T5_HALF = re.compile(r"(enc|dec)oder\.block\.")
_MATRIX = re.compile(r"(\.(weight|weight_packed|qweight)|(?<=_proj)(_blocks)*)$")
_OUTSIDE_LAYERS = {
    "per_layer_token_embd": r"embed_tokens_per_layer$",
    "per_layer_model_proj": r"per_layer_model_projection$",
    "token_embd": r"(embed_tokens|wte|(word|tok)_embeddings?|embed_in|shared|\bembeddings?)$",
    "position_embd": r"(wpe|position_embeddings)$",
    "token_types": r"token_type_embeddings$",
    "output": r"(lm_head|embed_out|output_layer|^(model\.)?output|^head|transformer\.ff_out)$",
    "cls": r"^(classifier\.dense|pre_classifier)$",
    "cls.output": r"^(classifier(\.out_proj)?|score)$",
}
_INSIDE_LAYERS = {
    "ffn_gate_inp": r"(router(\.\w+)?|(mlp|moe|ffn|feed_forward|mixer)\.gate|expert_gate)$",
    "ssm_conv1d": r"(conv1d|conv\.conv)$",
    "attn_rel_b": r"relative_attention_bias$",
    "indexer.proj": r"indexer\.weights_proj$",
    UNPLACED: r"indexer\.|compressor\.|attn\.gate_proj",
    "attn_qkv": r"(qkv(_proj)?|query_key_value|c_attn|W_pack|in_proj_(qkvz?|z))$",
    "attn_q": r"\b(q_proj|query|wq|q_lin|q)$",
    "attn_k": r"\b(k_proj|key|wk|k_lin|k)$",
    "attn_v": r"\b(v_proj|value|wv|v_lin|v)$",
    "attn_k_norm": r"self_attn\.k_norm$",
    "attn_kv_b": r"kv_b_proj$",
    "attn_output": r"(?i)(?<!linear_)att(entio)?n\.(output\.)?"
    r"(o(ut)?_proj|c_proj|dense|w?o|out_lin)$|mixer\.o_proj$",
    "ffn_down": r"(down_proj|w2|c_proj|4h_to_h|fc2|lin2|output_linear|output\.dense|\.[wW]o)$",
    "ffn_up": r"(up_proj|w3|c_fc|h_to_4h|fc1|lin1|input_linear|intermediate\.dense|[wW]i(_1)?)$",
    "ffn_gate": r"(gate_proj|w1|wi_0)$",
}


def gguf_name(source: str, layers: int) -> str | None:
    """Return a tensor's name in the GGUF file, or None if the script leaves it out.

    Layers that predict further tokens are numbered on from the model's own `layers`.
    """
    source = source.replace("language_model.", "").removeprefix("thinker.")
    if _LEFT_OUT.search(source):
        return None
    module, is_matrix = _MATRIX.subn("", source)
    prefix, roles = "", _OUTSIDE_LAYERS
    if found := _PREDICTOR.match(module):
        layer = layers + int((found[1] or "0").rstrip("."))
        prefix, module, roles = f"blk.{layer}.", found[2], _INSIDE_LAYERS
    elif found := _LAYER.search(module):
        prefix, module, roles = f"blk.{int(found[1])}.", found[2], _INSIDE_LAYERS
    if half := _T5_HALF.match(source):
        prefix = f"{half[1]}.{prefix}{'cross_' if 'EncDec' in source else ''}"
    if not is_matrix:
        return f"{prefix}{UNPLACED}.{module}"
    role = next((role for role, mark in roles.items() if re.search(mark, module)), UNPLACED)
    if role == UNPLACED:
        role = f"{UNPLACED}.{module}"
    elif role.startswith("ffn_") and "shared" in module:
        role += "_shexp"
    elif role in ("ffn_up", "ffn_gate", "ffn_down") and re.search(r"experts|moe\.", module):
        role += "_exps"
    return f"{prefix}{role}.weight"


def layer_of(name: str) -> int | None:
    """Return the layer that a tensor of the GGUF file belongs to, if it belongs to one."""
    found = re.search(r"\bblk\.(\d{1,4})\.", name)
    return int(found[1]) if found else None
