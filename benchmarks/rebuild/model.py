"""The model: random weights that really load, and are a tenth of Qwen3-8B's Q4_K_M in size."""

import numpy as np
from gguf import GGUFWriter, TokenType

from tests.support import assets

REPOSITORY, FILE, CONTEXT = "bench/tenth-GGUF", "tenth-F16.gguf", 8192

# Nearly all bytes are experts, of which a token uses one, so a CPU answers at a GPU's pace.
# Each tensor stays under 10 MiB, above which the RPC backend would hash it before sending it.
_LAYERS, _WIDTH, _INNER, _EXPERTS = 20, 128, 512, 64
_HEADS, _KV_HEADS = 4, 2
_TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"


def model(scale):
    layers = max(1, round(_LAYERS * scale))
    recipe = [layers, _WIDTH, _INNER, _EXPERTS, CONTEXT]
    return assets.cached("bench-model", recipe, lambda to: _write(to / FILE, layers)) / FILE


def _write(path, layers):
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    kinds = [TokenType.UNKNOWN, TokenType.CONTROL, TokenType.CONTROL, *[TokenType.BYTE] * 256]
    writer = GGUFWriter(path, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_INNER)
    writer.add_head_count(_HEADS)
    writer.add_head_count_kv(_KV_HEADS)
    writer.add_expert_count(_EXPERTS)
    writer.add_expert_used_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_chat_template(_TEMPLATE)
    random = np.random.default_rng(0)
    for name, shape in _shapes(layers, len(tokens)).items():
        values = (random.random(shape, np.float32) - 0.5) / 6
        if name == "output":
            # It speaks in small letters, which are valid text, and never ends.
            values[: 3 + ord("a")] = values[4 + ord("z") :] = 0
            values *= 100
        if len(shape) == 1:
            values[:] = 1
        exact = len(shape) == 1 or name.endswith("_inp")
        writer.add_tensor(f"{name}.weight", values if exact else values.astype(np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _shapes(layers, vocabulary):
    narrow = _WIDTH // _HEADS * _KV_HEADS
    layer = {
        "attn_norm": (_WIDTH,),
        "attn_q": (_WIDTH, _WIDTH),
        "attn_k": (narrow, _WIDTH),
        "attn_v": (narrow, _WIDTH),
        "attn_output": (_WIDTH, _WIDTH),
        "ffn_norm": (_WIDTH,),
        "ffn_gate_inp": (_EXPERTS, _WIDTH),
        "ffn_gate_exps": (_EXPERTS, _INNER, _WIDTH),
        "ffn_up_exps": (_EXPERTS, _INNER, _WIDTH),
        "ffn_down_exps": (_EXPERTS, _WIDTH, _INNER),
    }
    return {
        "token_embd": (vocabulary, _WIDTH),
        "output_norm": (_WIDTH,),
        "output": (vocabulary, _WIDTH),
        **{f"blk.{n}.{name}": shape for n in range(layers) for name, shape in layer.items()},
    }
