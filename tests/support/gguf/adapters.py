"""LoRA adapters of random weights for the tiny model, in GGUF and as PEFT saves them."""

import json
import struct

import numpy as np
from gguf import GGUFWriter

RANK = 4
# Each adapted matrix, with its rows and their length.
TARGETS = {f"blk.{n}.ffn_down": (128, 256) for n in range(2)} | {"blk.0.attn_k": (64, 128)}
MODULES = {f"model.layers.{n}.mlp.down_proj": (128, 256) for n in range(2)}
TINY_CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "vocab_size": 259,
}


def _factors(shapes, seed):
    random = np.random.default_rng(seed)
    for name, (rows, length) in shapes.items():
        a, b = (random.normal(0, 0.3, shape) for shape in ((RANK, length), (rows, RANK)))
        yield name, a.astype(np.float32), b.astype(np.float32)


def write_adapter(path, targets=TARGETS, *, architecture="llama", seed=0, others=None, base=None):
    """`others` are tensors beside the factors, with their shapes."""
    writer = GGUFWriter(path, architecture)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 2 * RANK)
    if base:
        writer.add_base_model_repo_url(0, f"https://huggingface.co/{base}")
    for name, a, b in _factors(targets, seed):
        writer.add_tensor(f"{name}.weight.lora_a", a)
        writer.add_tensor(f"{name}.weight.lora_b", b)
    for name, shape in (others or {}).items():
        writer.add_tensor(name, np.ones(shape, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_peft(folder, modules=MODULES, *, seed=0, others=None, **config):
    """Return the folder's two files, by their names."""
    tensors = {name: np.ones(shape, np.float32) for name, shape in (others or {}).items()}
    for name, a, b in _factors(modules, seed):
        tensors |= {f"{name}.lora_A.weight": a, f"{name}.lora_B.weight": b}
    index, data = {}, b""
    for name, values in tensors.items():
        span = [len(data), len(data) + values.nbytes]
        entry = {"dtype": "F32", "shape": values.shape, "data_offsets": span}
        index[f"base_model.model.{name}"] = entry
        data += values.tobytes()
    header = json.dumps(index).encode()
    defaults = {"peft_type": "LORA", "r": RANK, "lora_alpha": 2 * RANK, "init_lora_weights": True}
    contents = {
        "adapter_config.json": json.dumps(defaults | config).encode(),
        "adapter_model.safetensors": struct.pack("<Q", len(header)) + header + data,
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    return {name: folder / name for name in contents}


def write_base_config(folder, **changes):
    """The config.json that the tiny model would have been converted from."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(TINY_CONFIG | changes))
    return folder / "config.json"
