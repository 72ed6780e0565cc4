"""A model that can be made on the spot. It takes real memory and work, and says only nonsense."""

from pathlib import Path

import numpy as np
from gguf import GGUFWriter, TokenType

_LAYERS, _WIDTH, _INNER = 4, 1024, 3072
_HEADS, _KV_HEADS, _HEAD = 8, 4, 128
_CONTROLS = ["<unk>", "<s>", "</s>"]
_TOKENS = [*_CONTROLS, *(f"<0x{byte:02X}>" for byte in range(256))]
_TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"


def write_random_model(path: Path) -> Path:
    """Write a Llama of about 100 MB, the same each time, whose answers are small letters."""
    writer = GGUFWriter(path, "llama")
    writer.add_block_count(_LAYERS)
    writer.add_context_length(8192)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_INNER)
    writer.add_head_count(_HEADS)
    writer.add_head_count_kv(_KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(_TOKENS)
    writer.add_token_types([TokenType.UNKNOWN, *[TokenType.CONTROL] * 2, *[TokenType.BYTE] * 256])
    writer.add_token_scores([0.0] * len(_TOKENS))
    writer.add_chat_template(_TEMPLATE)
    random = np.random.default_rng(0)
    for name, shape in _shapes().items():
        if len(shape) == 1:
            writer.add_tensor(f"{name}.weight", np.ones(shape, np.float32))
            continue
        values = random.normal(0, 0.02, shape)
        if name == "output":
            letters = slice(len(_CONTROLS) + ord("a"), len(_CONTROLS) + ord("z") + 1)
            values[: letters.start] = values[letters.stop :] = 0
            values[letters] *= 100
        writer.add_tensor(f"{name}.weight", values.astype(np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _shapes() -> dict[str, tuple[int, ...]]:
    table = (len(_TOKENS), _WIDTH)
    shapes: dict[str, tuple[int, ...]] = {
        "token_embd": table,
        "output_norm": (_WIDTH,),
        "output": table,
    }
    for n in range(_LAYERS):
        shapes |= {
            f"blk.{n}.attn_norm": (_WIDTH,),
            f"blk.{n}.attn_q": (_HEADS * _HEAD, _WIDTH),
            f"blk.{n}.attn_k": (_KV_HEADS * _HEAD, _WIDTH),
            f"blk.{n}.attn_v": (_KV_HEADS * _HEAD, _WIDTH),
            f"blk.{n}.attn_output": (_WIDTH, _HEADS * _HEAD),
            f"blk.{n}.ffn_norm": (_WIDTH,),
            f"blk.{n}.ffn_gate": (_INNER, _WIDTH),
            f"blk.{n}.ffn_up": (_INNER, _WIDTH),
            f"blk.{n}.ffn_down": (_WIDTH, _INNER),
        }
    return shapes
