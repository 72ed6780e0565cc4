"""Models made for the tests: tiny ones that really run, and hollow ones with true shapes."""

import json
import math
import struct

import numpy as np
from gguf import GGUFWriter, TokenType

from tests.support.hollow import write_hollow

_TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"


def _shapes(layers, width, heads, kv_heads, head, inner, vocabulary, tied=False):
    shapes = {"token_embd": (vocabulary, width), "output_norm": (width,)}
    if not tied:
        shapes["output"] = (vocabulary, width)
    for n in range(layers):
        shapes |= {
            f"blk.{n}.attn_norm": (width,),
            f"blk.{n}.attn_q": (heads * head, width),
            f"blk.{n}.attn_k": (kv_heads * head, width),
            f"blk.{n}.attn_v": (kv_heads * head, width),
            f"blk.{n}.attn_output": (width, heads * head),
            f"blk.{n}.ffn_norm": (width,),
            f"blk.{n}.ffn_gate": (inner, width),
            f"blk.{n}.ffn_up": (inner, width),
            f"blk.{n}.ffn_down": (width, inner),
        }
    return {f"{name}.weight": shape for name, shape in shapes.items()}


def _describe(writer, layers, width, heads, kv_heads, head, inner, context):
    writer.add_block_count(layers)
    writer.add_context_length(context)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(inner)
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_key_length(head)
    writer.add_value_length(head)
    writer.add_layer_norm_rms_eps(1e-5)


def write_tiny_model(path, seed=0, shards=1):
    """Random weights that llama.cpp loads at once. Its words are ASCII, and it never stops."""
    size = {"layers": 2, "width": 128, "heads": 4, "kv_heads": 2, "head": 32, "inner": 256}
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    kinds = [TokenType.UNKNOWN, TokenType.CONTROL, TokenType.CONTROL, *[TokenType.BYTE] * 256]
    shapes = _shapes(**size, vocabulary=len(tokens))
    per_shard = math.ceil(len(shapes) / shards) if shards > 1 else 0
    writer = GGUFWriter(path, "llama", split_max_tensors=per_shard)
    _describe(writer, **size, context=4096)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_chat_template(_TEMPLATE)
    random = np.random.default_rng(seed)
    for name, shape in shapes.items():
        values = random.normal(0, 0.05, shape) if len(shape) > 1 else np.ones(shape)
        if name == "output.weight":
            letters = slice(3 + ord("a"), 3 + ord("z") + 1)
            values[: letters.start] = values[letters.stop :] = 0
            values[letters] *= 100
        writer.add_tensor(name, values.astype(np.float16 if len(shape) > 1 else np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path if shards == 1 else sorted(path.parent.glob(f"{path.stem}-*-of-*.gguf"))


def write_hollow_qwen3(path, size):
    return write_hollow(path, f"Qwen3-{size}")


_HF_NAMES = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}


def write_tiny_safetensors(folder, **config):
    """A Llama repository in BF16, with a SentencePiece vocabulary. Row i of each matrix is i."""
    folder.mkdir(parents=True, exist_ok=True)
    words = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    words += ["▁", "a", "b", "c", "bc", "ab"]
    index, data = {}, b""
    for name, shape in _shapes(1, 32, 4, 2, 8, 64, 272).items():
        *layer, part, _ = name.split(".")
        rows = np.arange(shape[0], dtype=np.float32).reshape(-1, *[1] * (len(shape) - 1))
        raw = (np.broadcast_to(rows, shape).copy().view(np.uint32) >> 16).astype("<u2").tobytes()
        key = f"model.layers.{layer[1]}.{_HF_NAMES[part]}" if layer else _HF_NAMES[part]
        span = [len(data), len(data) + len(raw)]
        index[f"{key}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": span}
        data += raw
    header = json.dumps(index).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + data)
    files = {
        "config.json": {
            "architectures": ["LlamaForCausalLM"],
            "hidden_size": 32,
            "intermediate_size": 64,
            "num_hidden_layers": 1,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "max_position_embeddings": 512,
            "vocab_size": 272,
            "rms_norm_eps": 1e-5,
            **config,
        },
        "tokenizer.json": {
            "added_tokens": [{"id": n, "content": words[n], "special": True} for n in range(3)],
            "model": {
                "type": "BPE",
                "byte_fallback": True,
                "unk_token": "<unk>",
                "vocab": {word: number for number, word in enumerate(words)},
                "merges": [["b", "c"], ["a", "b"]],
            },
        },
        "tokenizer_config.json": {"bos_token": "<s>", "eos_token": "</s>", "add_bos_token": True},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder
