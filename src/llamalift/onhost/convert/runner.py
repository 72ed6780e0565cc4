"""Runs one of llama.cpp's scripts so that transformers loads no code of a model's.

The Python of the converter's environment runs this file, with the script and its arguments. Some
of the script's classes pass trust_remote_code=True, and a model's `auto_map` may name code in any
repository.
"""

import importlib
import os
import re
import runpy
import sys
from collections.abc import Mapping
from typing import Any, NoReturn

REFUSAL = "the model asks to run code of its own"
_ATTENTION_MASK = re.compile(r"(transformer\.)?h\.\d+\.attn\.(masked_)?bias")


def _refuse(*args: object, **kwargs: object) -> NoReturn:
    raise RuntimeError(REFUSAL)


def _distrust_remote_code() -> None:
    """Replace the functions that load such code, before any other module imports them by name."""
    loader: Any = importlib.import_module("transformers.dynamic_module_utils")
    resolve = loader.resolve_trust_remote_code

    def resolve_as_untrusted(trust_remote_code: object, *args: object, **kwargs: object) -> object:
        try:
            # So transformers takes a class of its own where it has one.
            return resolve(False, *args, **kwargs)
        except ValueError:
            raise ValueError(REFUSAL) from None

    loader.resolve_trust_remote_code = resolve_as_untrusted
    loader.get_class_from_dynamic_module = _refuse
    loader.get_cached_module_file = _refuse
    loader.get_class_in_module = _refuse


def correct_names(tensors: Mapping[str, object]) -> dict[str, object]:
    """Return a checkpoint's tensors, with two faults of the script's put right.

    It fails on the attention masks that GPT-2 stores. And it drops the pooler of a BERT reranker,
    without which the scores mean nothing; llama.cpp computes that layer under RoBERTa's name.
    """
    is_reranker = "classifier.weight" in tensors
    return {
        name.replace("bert.pooler.", "classifier.") if is_reranker else name: tensor
        for name, tensor in tensors.items()
        if not _ATTENTION_MASK.fullmatch(name)
    }


def _read_with_corrections() -> None:
    reader: Any = getattr(importlib.import_module("gguf.utility"), "SafetensorsLocal", None)
    if reader is None:
        return  # older scripts read with the safetensors library
    read = reader.__init__

    def read_corrected(self: Any, filename: str) -> None:
        read(self, filename)
        # The names in a model of several files are held against its index.
        if os.path.basename(filename) == "model.safetensors":
            self.tensors = correct_names(self.tensors)

    reader.__init__ = read_corrected


def main() -> None:
    """Run the script that the first argument names, as Python itself would."""
    del sys.argv[0]
    script = os.path.abspath(sys.argv[0])
    folder = os.path.dirname(script)
    sys.path[:0] = [folder, os.path.join(folder, "gguf-py")]
    _distrust_remote_code()
    _read_with_corrections()
    runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    main()
