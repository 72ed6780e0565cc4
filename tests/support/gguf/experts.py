"""A small mixture of experts that really runs, nearly all of it experts."""

import numpy as np
from gguf import GGUFReader, GGUFValueType, GGUFWriter

from tests.support.gguf.models import write_tiny_model

EXPERTS = 128


def write_experts_model(path):
    """The tiny model, with each feed-forward matrix repeated for every expert: 24 MiB a layer."""
    dense = GGUFReader(write_tiny_model(path.with_suffix(".dense")))
    writer = GGUFWriter(path, "llama")
    for name, field in dense.fields.items():
        if name.startswith(("llama.", "tokenizer.")):
            item = field.types[-1] if field.types[0] == GGUFValueType.ARRAY else None
            writer.add_key_value(name, field.contents(), field.types[0], item)
    writer.add_expert_count(EXPERTS)
    writer.add_expert_used_count(2)
    for tensor in dense.tensors:
        stem = tensor.name.removesuffix(".weight")
        if stem.endswith(("ffn_gate", "ffn_up", "ffn_down")):
            writer.add_tensor(f"{stem}_exps.weight", np.stack([tensor.data] * EXPERTS))
        else:
            writer.add_tensor(tensor.name, np.array(tensor.data))
        if stem.endswith("ffn_gate"):
            router = np.zeros((EXPERTS, tensor.data.shape[1]), np.float32)
            writer.add_tensor(f"{stem}_inp.weight", router)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
