"""The tensors that llama.cpp's script writes for those of a checkpoint.

A tensor gets its real name only where that decides its type or its device.
"""

import re
from collections.abc import Mapping
from typing import Any

from llamalift.models.estimate.quantised import KINDS, UNPLACED
from llamalift.models.estimate.stored import StoredTensor
from llamalift.models.gguf.header import TensorForm

# Towers for images and sound, as `TextModel.filter_tensors` lists them; then buffers, the scales
# of quantised weights, and the heads that trained an encoder.
_LEFT_OUT = re.compile(
    r"^(model\.)?(mlp|(vit|vpm|siglip2|conformer|connector|merger|resampler|speech_embeddings)\.)"
    r"|^(model\.)?sound_|(visual|vision|audio|talker|token2wav|code2wav|projector)\."
    r"|vision_|audio_|image_newline|patch_embed|patch_merge"
    r"|(att(entio)?n\.(masked_)?bias|inv_freq|position_ids)$"
    r"|(\.(qzeros|scales|g_idx|input_(global_)?scale|weight_(scale\w*|shape|zero_point))|_scales)$"
    r"|pooler\.dense|^cls\.(predictions|seq_relationship)|^lm_head\.(dense|layer_norm|bias)"
)
_BLOCK = re.compile(r"(?:^|\.)(?:layers?|h|blocks?)\.(\d{1,4})\.(.+)")
_EXPERT = re.compile(r"(?<=experts)\.\d+")
_SUFFIX = re.compile(r"(\.(weight|weight_packed|qweight)|_blocks)$")
_OUTSIDE_BLOCKS = {
    "per_layer_token_embd": r"embed_tokens_per_layer$",
    "token_embd": r"(embed_tokens|wte|(word|tok)_embeddings?|embed_in|shared|\.embeddings?)$",
    "position_embd": r"(wpe|position_embeddings)$",
    "token_types": r"token_type_embeddings$",
    "output": r"(lm_head|embed_out|output_layer|^(model\.)?output|^head|transformer\.ff_out)$",
    "cls.output": r"^(classifier(\.out_proj)?|score)$",
}
_INSIDE_BLOCKS = {
    "ffn_gate_inp": r"(router(\.layer|\.proj)?|(mlp|moe|feed_forward|mixer)\.gate|expert_gate)$",
    "ssm_conv1d": r"(conv1d|conv\.conv)$",
    "attn_qkv": r"(qkv(_proj)?|query_key_value|c_attn|W_pack|in_proj_qkvz?)$",
    "attn_q": r"\b(q_proj|query|wq|q_lin|q)$",
    "attn_k": r"\b(k_proj|key|wk|k_lin|k)$",
    "attn_v": r"\b(v_proj|value|wv|v_lin|v)$",
    "attn_kv_b": r"kv_b_proj$",
    "attn_output": r"(^|\.)(self_)?att(entio)?n\..*\b(o_proj|out_proj|c_proj|dense|[wW]o|out_lin)$"
    r"|mixer\.o_proj$",
    "ffn_down": r"(down_proj|w2|c_proj|4h_to_h|fc2|lin2|output_linear|^output\.dense|mlp\.Wo)$",
    "ffn_up": r"(up_proj|w3|c_fc|h_to_4h|fc1|lin1|input_linear|intermediate\.dense|mlp\.Wi)$",
    "ffn_gate": r"(gate_proj|w1)$",
}
_KEPT_WHOLE = re.compile(
    r"ffn_gate_inp|ssm_conv1d|position_embd|token_types|(correction|prediction)_coefs"
    r"|indexer\.weights_proj|norm\.weight|(?<!\.weight)$"
)


def converted_tensors(
    stored: Mapping[str, StoredTensor], config: Mapping[str, Any], architecture: str
) -> dict[str, TensorForm]:
    """Return the tensors of the 16-bit file, with the experts of each layer stacked."""
    forms: dict[str, TensorForm] = {}
    sources: dict[str, str] = {}
    for source, tensor in stored.items():
        if _LEFT_OUT.search(source):
            continue
        form = _unpacked(source, tensor, config, architecture)
        stack = _EXPERT.sub("", source.replace("language_model.", ""))
        if not (name := sources.get(stack)):
            name = sources[stack] = _new_name(stack, forms)
        if form.values == form.row or _KEPT_WHOLE.search(name):
            form = form._replace(kind=KINDS["F32"])
        if _EXPERT.search(source):
            earlier = forms[name].dimensions[-1] if name in forms else 0
            form = form._replace(dimensions=(*form.dimensions, earlier + 1))
        forms[name] = form
    return forms


def _new_name(source: str, taken: Mapping[str, TensorForm]) -> str:
    module = _SUFFIX.sub("", source)
    is_matrix = module != source or module.endswith("_proj")
    suffix = ".weight" if is_matrix else ""
    prefix, roles = "", _OUTSIDE_BLOCKS
    if block := _BLOCK.search(module):
        prefix, module, roles = f"blk.{int(block[1])}.", block[2], _INSIDE_BLOCKS
    role = next((role for role, mark in roles.items() if re.search(mark, module)), None)
    if not role or not is_matrix:
        return f"{prefix}{UNPLACED}.{_SUFFIX.sub('', source)}{suffix}"
    if role != "ffn_gate_inp" and role.startswith("ffn_"):
        if "shared" in module:
            role += "_shexp"
        elif re.search(r"experts|moe\.", module):
            role += "_exps"
    if f"{prefix}{role}{suffix}" in taken:
        return f"{prefix}{role}.{source}"
    return f"{prefix}{role}{suffix}"


def _unpacked(
    name: str, tensor: StoredTensor, config: Mapping[str, Any], architecture: str
) -> TensorForm:
    """Return a tensor's form once the script has undone the source's own quantisation."""
    dimensions = tensor.shape[::-1]
    if name.endswith("_blocks") and tensor.dtype == "U8" and len(dimensions) > 2:
        return TensorForm(KINDS["MXFP4"], (2 * dimensions[0] * dimensions[1], *dimensions[2:]))
    if tensor.dtype == "I32" and len(dimensions) == 2:
        row, rows = tensor.shape if name.endswith("qweight") else dimensions
        return TensorForm(KINDS["F16"], (row * 8, rows))
    if architecture == "gpt2" and re.search(r"\.c_(attn|proj|fc)\.weight", name):
        dimensions = tensor.shape
    return TensorForm(KINDS["F16"], dimensions)
