"""True headers padded with a hole: gigabytes long, and next to nothing on disk."""

import json
import math
import os
import re
import subprocess
import sys

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFValueType, GGUFWriter

from tests.support.gguf import skeleton
from tests.support.gguf.families import MODELS, projector

# The loader offers each matrix a scale, which only some quantisations have.
_SCALES = r"\.input_scale$|(?<!inp)\.scale$"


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
    named = {
        key.replace(f"{true}.", f"{architecture or true}."): value
        for key, value in {**metadata, **(keys or {})}.items()
    }
    return write_header(path, architecture or true, named, tensors, matrices)


def write_from_keys(path, engine, architecture, keys, without=()):
    """Give a model the tensors that the engine's loader asks for, less those with these names.

    `keys` come without the architecture's prefix. The loader reserves memory for the weights that
    it never touches, so keep to few layers and experts.
    """
    named = {
        key if key.startswith("tokenizer.") else f"{architecture}.{key}": value
        for key, value in keys.items()
    }
    write_header(path, architecture, named, {})
    (library,) = engine.glob("libllama.so")
    argv = [sys.executable, "-I", "-S", skeleton.__file__, library, path]
    loader = subprocess.run(argv, capture_output=True, text=True, errors="replace", check=False)
    assert loader.returncode == 0, loader.stderr[-1000:]
    tensors = {
        name: shape
        for name, shape in json.loads(loader.stdout).items()
        if not re.search("|".join([_SCALES, *without]), name)
    }
    return write_header(path, architecture, named, tensors, "F32")


def write_header(path, architecture, keys, tensors, matrices="Q4_K"):
    writer = GGUFWriter(path, architecture)
    adders = {int: writer.add_uint32, float: writer.add_float32, bool: writer.add_bool}
    adders |= {str: writer.add_string, list: writer.add_array}
    adders[np.ndarray] = lambda key, value: writer.add_key_value(
        key, value.tolist(), GGUFValueType.ARRAY, GGUFValueType.UINT64
    )
    for key, value in {"tokenizer.ggml.model": "none", **keys}.items():
        adders[type(value)](key, value)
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
