"""The types that llama.cpp's own quantiser would give a file's tensors.

As a script, it takes libllama, a GGUF file and the names of quantisations, and prints JSON: for
each one that llama.cpp can make, the tensors that change and their new types.
"""

import ctypes
import json
import os
import re
import sys
from ctypes import c_bool, c_char_p, c_int32, c_size_t, c_void_p

# `llama_ftype`, in include/llama.h.
# fmt: off
_NUMBERS = {
    "F32": 0, "F16": 1, "Q4_0": 2, "Q4_1": 3, "Q8_0": 7, "Q5_0": 8, "Q5_1": 9, "Q2_K": 10,
    "Q3_K_S": 11, "Q3_K_M": 12, "Q3_K_L": 13, "Q4_K_S": 14, "Q4_K_M": 15, "Q5_K_S": 16,
    "Q5_K_M": 17, "Q6_K": 18, "IQ2_XXS": 19, "IQ2_XS": 20, "Q2_K_S": 21, "IQ3_XS": 22,
    "IQ3_XXS": 23, "IQ1_S": 24, "IQ4_NL": 25, "IQ3_S": 26, "IQ3_M": 27, "IQ2_S": 28, "IQ2_M": 29,
    "IQ4_XS": 30, "IQ1_M": 31, "BF16": 32, "TQ1_0": 36, "TQ2_0": 37, "MXFP4_MOE": 38, "Q1_0": 40,
    "Q2_0": 41,
}
# fmt: on


class _Options(ctypes.Structure):
    """llama_model_quantize_params."""

    _fields_ = (
        ("threads", c_int32),
        ("quantisation", c_int32),
        ("overrides", c_int32 * 2),
        ("allow_requantize", c_bool),
        ("switches", c_bool * 4),
        ("dry_run", c_bool),
        ("pointers", c_void_p * 4),
        ("buffer", c_size_t),
    )


def _types(library, path, *names):
    llama, log, found = ctypes.CDLL(library), [], {}
    llama.llama_model_quantize_default_params.restype = _Options

    @ctypes.CFUNCTYPE(None, c_int32, c_char_p, c_void_p)
    def record(_level, text, _data):
        log.append(text.decode(errors="replace"))

    llama.llama_log_set(record, None)
    for name in names:
        options = llama.llama_model_quantize_default_params()
        options.quantisation = _NUMBERS[name]
        options.dry_run = options.allow_requantize = True
        log.clear()
        if not llama.llama_model_quantize(
            path.encode(), os.devnull.encode(), ctypes.byref(options)
        ):
            changes = re.findall(r"\] (\S+)\s+- \[.*-> .* MiB \((\w+)\)", "".join(log))
            found[name] = {tensor: kind.upper() for tensor, kind in changes}
    return found


if __name__ == "__main__":
    print(json.dumps(_types(*sys.argv[1:])))
