"""Runs one of llama.cpp's scripts so that transformers loads no code of a model's.

The Python of the converter's environment runs this file, with the script and its arguments. Some
of the script's classes pass trust_remote_code=True, and a model's `auto_map` may name code in any
repository.
"""

import importlib
import os
import runpy
import sys
from typing import Any, NoReturn

REFUSAL = "the model asks to run code of its own"


def _refuse(*args: object, **kwargs: object) -> NoReturn:
    raise RuntimeError(REFUSAL)


def _distrust_remote_code() -> None:
    """Replace the functions that load such code, before any other module imports them by name."""
    loader: Any = importlib.import_module("transformers.dynamic_module_utils")
    resolve = loader.resolve_trust_remote_code

    def resolve_as_untrusted(trust_remote_code: object, *args: object, **kwargs: object) -> object:
        # So transformers takes a class of its own where it has one.
        return resolve(False, *args, **kwargs)

    loader.resolve_trust_remote_code = resolve_as_untrusted
    loader.get_class_from_dynamic_module = _refuse
    loader.get_cached_module_file = _refuse
    loader.get_class_in_module = _refuse


def main() -> None:
    """Run the script that the first argument names, as Python itself would."""
    del sys.argv[0]
    sys.path.insert(0, os.path.dirname(os.path.abspath(sys.argv[0])))
    _distrust_remote_code()
    runpy.run_path(os.path.abspath(sys.argv[0]), run_name="__main__")


if __name__ == "__main__":
    main()
