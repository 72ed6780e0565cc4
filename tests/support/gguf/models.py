"""Models made for the tests: tiny ones that really run, and hollow ones with true shapes."""

import json
import math
import struct
from itertools import pairwise

import numpy as np
from gguf import GGUFWriter, PoolingType, TokenType

from tests.support.gguf.hollow import write_hollow

_END = 2
# Width, heads, KV heads, head size and inner width.
_HEAD_SIZE = (128, 4, 2, 32, 256)
_TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"
_TOOL_TEMPLATE = """\
{% for tool in tools %}tool: {{ tool | tojson }}
{% endfor %}{% for m in messages %}<{{ m.role }}>{{ m.content or "" }}\
{% for call in m.tool_calls or [] %}<fn>{"name": "{{ call.function.name }}", \
"arguments": {{ call.function.arguments | tojson }}}</fn>{% endfor %}</s>{% endfor %}\
{% if add_generation_prompt %}<assistant>{% endif %}"""
_TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]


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


def write_tiny_model(path, seed=0, shards=1, tools=False):
    """Random weights that llama.cpp loads at once. Its words are ASCII, and it never stops.

    With `tools`, its template takes tools, and it answers everything with a call.
    """
    size = {"layers": 2, "width": 128, "heads": 4, "kv_heads": 2, "head": 32, "inner": 256}
    shapes = _shapes(**size, vocabulary=len(_TOKENS))
    per_shard = math.ceil(len(shapes) / shards) if shards > 1 else 0
    writer = GGUFWriter(path, "llama", split_max_tensors=per_shard)
    _describe(writer, **size, context=4096)
    _add_vocabulary(writer, tools)
    random = np.random.default_rng(seed)
    for name, shape in shapes.items():
        values = random.normal(0, 0.05, shape) if len(shape) > 1 else np.ones(shape)
        if name == "output.weight":
            letters = slice(3 + ord("a"), 3 + ord("z") + 1)
            values[: letters.start] = values[letters.stop :] = 0
            values[letters] *= 100
        if tools and name == "token_embd.weight":
            values = 100 * np.eye(*shape, k=-3)
        if tools and name == "output.weight":
            values = _calling(shape)
        writer.add_tensor(name, values.astype(np.float16 if len(shape) > 1 else np.float32))
    _finish(writer)
    return path if shards == 1 else sorted(path.parent.glob(f"{path.stem}-*-of-*.gguf"))


def write_tiny_hybrid(path, *, trunk=True, head=True):
    """A Qwen3.5 of one recurrent layer and one with attention, and then a prediction layer.

    Without `trunk` it is the head alone, and without `head` the model that such a file lies beside.
    """
    common = {"attn_norm": (128,), "post_attention_norm": (128,), "ffn_down": (128, 256)}
    common |= {"ffn_gate": (256, 128), "ffn_up": (256, 128)}
    attending = common | {"attn_q": (256, 128), "attn_k": (64, 128), "attn_v": (64, 128)}
    attending |= {"attn_output": (128, 128), "attn_q_norm": (32,), "attn_k_norm": (32,)}
    recurrent = common | {"attn_qkv": (256, 128), "attn_gate": (128, 128), "ssm_conv1d": (256, 4)}
    recurrent |= {"ssm_beta": (4, 128), "ssm_alpha": (4, 128), "ssm_norm": (32,)}
    recurrent |= {"ssm_out": (128, 128)}
    nextn = {"nextn.enorm": (128,), "nextn.hnorm": (128,), "nextn.eh_proj": (128, 256)}
    blocks = {0: recurrent, 1: attending} if trunk else {}
    if head:
        blocks[2] = attending | nextn
    shapes = {"token_embd": (len(_TOKENS), 128), "output_norm": (128,)}
    for n, block in blocks.items():
        shapes |= {f"blk.{n}.{name}": shape for name, shape in block.items()}
    writer = GGUFWriter(path, "qwen35")
    _describe(writer, 3 if head else 2, 128, 4, 2, 32, 256, context=4096)
    _add_vocabulary(writer, tools=False)
    keys = {"full_attention_interval": 2, "rope.dimension_count": 32}
    if head:
        keys["nextn_predict_layers"] = 1
    keys |= {"ssm.conv_kernel": 4, "ssm.state_size": 32, "ssm.group_count": 2}
    for key, value in (keys | {"ssm.time_step_rank": 4, "ssm.inner_size": 128}).items():
        writer.add_uint32(f"qwen35.{key}", value)
    writer.add_array("qwen35.rope.dimension_sections", [6, 5, 5, 0])
    _add_random(writer, {f"{name}.weight": shape for name, shape in shapes.items()})
    if trunk:
        writer.add_tensor("blk.0.ssm_dt.bias", np.zeros(4, np.float32))
        writer.add_tensor("blk.0.ssm_a", -np.ones(4, np.float32))
    _add_output(writer)
    _finish(writer)
    return path


def write_tiny_head(path, architecture):
    """An `eagle3` or a `dflash` head for the tiny model, whose two tables it borrows."""
    block = {name: shape for name, shape in _shapes(1, *_HEAD_SIZE, 0).items() if "blk" in name}
    writer = GGUFWriter(path, architecture)
    _describe(writer, 1, *_HEAD_SIZE, context=4096)
    _add_vocabulary(writer, tools=False)
    if architecture == "eagle3":
        read = [0, 1, 1]
        writer.add_uint32("eagle3.target_hidden_size", 128)
        own = {"blk.0.attn_norm_2": (128,), "blk.0.attn_q": (128, 256)}
        own |= {"blk.0.attn_k": (64, 256), "blk.0.attn_v": (64, 256)}
    else:
        read = [0, 1]
        writer.add_uint32("dflash.block_size", 16)
        writer.add_mask_token_id(0)
        own = {"enc.output_norm": (128,), "blk.0.attn_q_norm": (32,), "blk.0.attn_k_norm": (32,)}
    writer.add_array(f"{architecture}.target_layers", read)
    own |= {"fc": (128, 128 * len(read)), "output_norm": (128,)}
    _add_random(writer, block | {f"{name}.weight": shape for name, shape in own.items()})
    _finish(writer)
    return path


def write_tiny_gemma(path, *, assistant=False):
    """A Gemma 4 of a sliding layer and a full one, or its head, which shares the model's cache."""
    architecture, width = ("gemma4-assistant", 64) if assistant else ("gemma4", 128)
    writer = GGUFWriter(path, architecture)
    _describe(writer, 2, width, 4, 2, 32, 256, context=4096)
    _add_vocabulary(writer, tools=False)
    writer.add_sliding_window_pattern([True, False])
    keys = {"attention.sliding_window": 256, "embedding_length_per_layer_input": 0}
    keys |= {"attention.key_length_swa": 32, "attention.value_length_swa": 32}
    shapes = _shapes(2, width, 4, 2, 32, 256, len(_TOKENS), tied=True)
    block = {"attn_q_norm": (32,), "post_attention_norm": (width,), "post_ffw_norm": (width,)}
    own = {"rope_freqs": (16,)}
    if assistant:
        keys |= {"nextn_predict_layers": 2, "embedding_length_out": 128}
        shapes = {k: v for k, v in shapes.items() if ".attn_k." not in k and ".attn_v." not in k}
        block["layer_output_scale"] = (1,)
        own |= {"nextn.pre_projection": (width, 256), "nextn.post_projection": (128, width)}
    else:
        block["attn_k_norm"] = (32,)
        _add_output(writer)
    for key, value in keys.items():
        writer.add_uint32(f"{architecture}.{key}", value)
    own |= {f"blk.{n}.{name}": shape for n in range(2) for name, shape in block.items()}
    _add_random(writer, shapes | {f"{name}.weight": shape for name, shape in own.items()})
    _finish(writer)
    return path


def _add_output(writer):
    """Only letters, since the server fails a request whose answer is not UTF-8."""
    output = np.zeros((len(_TOKENS), 128), np.float32)
    output[3 + ord("a") : 3 + ord("z")] = np.random.default_rng(0).normal(0, 5, (25, 128))
    writer.add_tensor("output.weight", output)


def _add_vocabulary(writer, tools):
    kinds = [TokenType.UNKNOWN, TokenType.CONTROL, TokenType.CONTROL, *[TokenType.BYTE] * 256]
    writer.add_tokenizer_model("llama")
    writer.add_token_list(_TOKENS)
    writer.add_token_types(kinds)
    writer.add_token_scores([0.0] * len(_TOKENS))
    writer.add_add_space_prefix(not tools)
    writer.add_chat_template(_TOOL_TEMPLATE if tools else _TEMPLATE)


def _calling(shape):
    """Each letter's odds after each other. Once a call is open, the server's grammar leads."""
    odds = np.zeros(shape)
    for letter, eagerness in {'"': 3, "}": 2, "{": 1, " ": -1, "\n": -1, "\t": -1}.items():
        odds[3 + ord(letter)] = eagerness
    for before, after in pairwise("><fn>"):
        odds[3 + ord(after), ord(before)] = 5
    odds[_END, ord(">")] = 6
    return odds


def _finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_random(writer, shapes):
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        scale = len(shape) == 1 and name.endswith("weight")
        values = np.ones(shape) if scale else random.normal(0, 0.1, shape)
        writer.add_tensor(name, values.astype(np.float32))


def write_tiny_encoder(path, *, pooling=PoolingType.MEAN, classifier=False):
    """A BERT of random weights, for embeddings of 64 values. It has no KV cache.

    As in a real one, the vocabulary outweighs the layers. A `classifier` makes it a reranker.
    """
    letters = "abcdefghijklmnopqrstuvwxyz"
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *letters, *(f"▁{each}" for each in letters)]
    tokens += [f"[unused{n}]" for n in range(16_000)]
    writer = GGUFWriter(path, "bert")
    writer.add_block_count(2)
    writer.add_context_length(1024)
    writer.add_embedding_length(64)
    writer.add_feed_forward_length(128)
    writer.add_head_count(2)
    writer.add_layer_norm_eps(1e-12)
    writer.add_causal_attention(False)
    if pooling is not None:
        writer.add_pooling_type(pooling)
    writer.add_tokenizer_model("bert")
    writer.add_token_list(tokens)
    writer.add_token_types([TokenType.CONTROL] * 4 + [TokenType.NORMAL] * (len(tokens) - 4))
    writer.add_token_type_count(2)
    writer.add_pad_token_id(0)
    writer.add_unk_token_id(1)
    writer.add_bos_token_id(2)
    writer.add_sep_token_id(3)
    writer.add_mask_token_id(1)
    tables = {"token_embd": len(tokens), "token_types": 2, "position_embd": 1024}
    layers = {"token_embd_norm": (64,)}
    if classifier:
        layers |= {"cls": (64, 64), "cls.output": (1, 64)}
    for n in range(2):
        layers |= {f"blk.{n}.attn_{name}": (64, 64) for name in ("q", "k", "v", "output")}
        layers |= {f"blk.{n}.{name}_output_norm": (64,) for name in ("attn", "layer")}
        layers |= {f"blk.{n}.ffn_up": (128, 64), f"blk.{n}.ffn_down": (64, 128)}
    shapes = {f"{name}.weight": (rows, 64) for name, rows in tables.items()}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    _add_random(writer, shapes)
    _finish(writer)
    return path


def write_tiny_projector(path):
    """Of Gemma 3's kind, for the tiny model. It turns an image into four tokens."""
    writer = GGUFWriter(path, "clip")
    writer.add_bool("clip.has_vision_encoder", True)
    writer.add_bool("clip.use_gelu", True)
    writer.add_string("clip.projector_type", "gemma3")
    sizes = {"embedding_length": 64, "feed_forward_length": 128, "block_count": 1}
    sizes |= {"image_size": 32, "patch_size": 4, "projection_dim": 128, "attention.head_count": 2}
    for key, value in sizes.items():
        writer.add_uint32(f"clip.vision.{key}", value)
    writer.add_float32("clip.vision.attention.layer_norm_epsilon", 1e-6)
    writer.add_array("clip.vision.image_mean", [0.5] * 3)
    writer.add_array("clip.vision.image_std", [0.5] * 3)
    block = {f"attn_{name}": (64, 64) for name in ("q", "k", "v", "out")}
    block |= {"ln1": (64,), "ln2": (64,), "ffn_up": (128, 64), "ffn_down": (64, 128)}
    shapes = {
        "mm.input_projection": (64, 128),
        "mm.soft_emb_norm": (64,),
        "v.patch_embd": (64, 3, 4, 4),
        "v.position_embd": (64, 64),
        **{f"v.blk.0.{name}": shape for name, shape in block.items()},
    }
    _add_random(writer, {f"{name}.weight": shape for name, shape in shapes.items()})
    _finish(writer)
    return path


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
