"""The tensors that llama.cpp's own loader asks for, given only a model's keys.

As a script, it takes libllama and a GGUF file with no tensors, and prints their shapes as JSON. It
has a process of its own, since llama.cpp aborts on keys that it dislikes.
"""

import ctypes
import json
import sys
from ctypes import c_bool, c_char_p, c_int32, c_int64, c_void_p
from pathlib import Path


class _FileOptions(ctypes.Structure):
    _fields_ = (("no_alloc", c_bool), ("context", c_void_p))


class _ModelOptions(ctypes.Structure):
    """llama_model_params, of which only the last field is changed."""

    _fields_ = (
        ("devices", c_void_p * 2),
        ("placement", c_int32 * 5),
        ("pointers", c_void_p * 4),
        ("switches", c_bool * 5),
        ("load_mtp", c_bool),
    )


class _Tensor(ctypes.Structure):
    _fields_ = (("type", c_int32), ("buffer", c_void_p), ("dimensions", c_int64 * 4))


def _tensors(library, header):
    llama, found = ctypes.CDLL(library), {}
    llama.gguf_init_from_file.restype = llama.llama_model_init_from_user.restype = c_void_p
    llama.llama_model_default_params.restype = _ModelOptions
    llama.ggml_get_name.restype = c_char_p

    @ctypes.CFUNCTYPE(None, ctypes.POINTER(_Tensor), c_void_p)
    def record(tensor, _):
        dimensions = tensor.contents.dimensions[: llama.ggml_n_dims(tensor)]
        found[llama.ggml_get_name(tensor).decode()] = dimensions

    llama.llama_backend_init()
    keys = c_void_p(llama.gguf_init_from_file(bytes(Path(header)), _FileOptions(True, None)))
    options = llama.llama_model_default_params()
    options.load_mtp = True
    if not llama.llama_model_init_from_user(keys, record, None, options):
        sys.exit(1)
    return found


if __name__ == "__main__":
    print(json.dumps(_tensors(*sys.argv[1:])))
