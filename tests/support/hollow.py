"""True headers padded with a hole: gigabytes long, and next to nothing on disk."""

import math
import os

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFWriter

from tests.support.families import MODELS, projector


def _type(name, shape, matrices):
    if len(shape) == 1 or any(
        part in name for part in ("bias", "norm", "inp", "conv1d", ".conv.", "v.p")
    ):
        return GGMLQuantizationType.F32
    wanted = [GGMLQuantizationType[each] for each in (matrices, "MXFP4", "F32")]
    return next(kind for kind in wanted if shape[0] % GGML_QUANT_SIZES[kind][0] == 0)


def write_hollow(path, model, matrices="Q4_K", architecture=None, keys=None):
    """`model` is a key of MODELS, or "projector". `architecture` passes it off as another."""
    true, metadata, tensors = projector() if model == "projector" else MODELS[model]
    writer = GGUFWriter(path, architecture or true)
    adders = {int: writer.add_uint32, float: writer.add_float32, bool: writer.add_bool}
    adders |= {str: writer.add_string, list: writer.add_array}
    for key, value in {"tokenizer.ggml.model": "none", **metadata, **(keys or {})}.items():
        adders[type(value)](key.replace(f"{true}.", f"{architecture or true}."), value)
    total = 0
    for name, shape in tensors.items():
        kind = _type(name, shape, matrices)
        values, block = GGML_QUANT_SIZES[kind]
        length = math.prod(shape) // values * block
        writer.add_tensor_info(name, shape[::-1], np.dtype(np.float32), length, kind)
        total += math.ceil(length / 32) * 32
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    os.truncate(path, math.ceil(path.stat().st_size / 32) * 32 + total)
    return path


def publish_quantisations(hub, repo, folder, model="Qwen3-32B"):
    types = {"Q2_K": "Q2_K", "Q4_K_M": "Q4_K", "Q6_K": "Q6_K", "Q8_0": "Q8_0", "BF16": "BF16"}
    paths = [write_hollow(folder / f"m-{tag}.gguf", model, kind) for tag, kind in types.items()]
    return hub.publish(repo, {path.name: path for path in paths})
