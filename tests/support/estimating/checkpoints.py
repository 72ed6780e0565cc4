"""Checkpoints of real sizes whose weights are a hole, and what llama.cpp b12651 makes of them.

Each line of checkpoints.jsonl is one. Its `config` and `tensors` are those of a class of the
library transformers with its default sizes, and for large ones fewer layers and experts. After a
hyphen, its name tells of a variant: packed weights, other keys, or with `mtp` prediction layers.
A tensor's name has `#` for each number, and its entry holds the type, the shape and the values of
each `#`. `shape` is that of the script's 16-bit file, and `quantised` has the bytes of all tensors
and of those on the GPU after llama.cpp's quantiser.
"""

import itertools
import json
import math
import os
from pathlib import Path

_BYTES = {"F32": 4, "I32": 4, "BF16": 2, "F16": 2, "U8": 1, "F8_E4M3": 1}
_LINES = Path(__file__).with_suffix(".jsonl").read_text().splitlines()
CASES = {case["name"]: case for case in map(json.loads, _LINES)}


def tensors_of(case):
    """Return each tensor's type and shape, by its name."""
    tensors = {}
    for template, dtype, shape, *places in case["tensors"]:
        ranges = [range(each) if isinstance(each, int) else each for each in places]
        for numbers in itertools.product(*ranges):
            tensors[template.replace("#", "{}").format(*numbers)] = (dtype, shape)
    return tensors


def write_safetensors(path, tensors):
    """Write a true header, and a hole for the weights."""
    entries, end = {}, 0
    for name, (dtype, shape) in tensors.items():
        start, end = end, end + _BYTES[dtype] * math.prod(shape)
        entries[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    path.write_bytes(len(header).to_bytes(8, "little") + header)
    os.truncate(path, 8 + len(header) + end)


def write_checkpoint(parent, name, config=None, tensors=None):
    """Return a folder with that case, or with another config.json or other tensors in its place."""
    case, folder = CASES[name], parent / name
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(case["config"] if config is None else config))
    write_safetensors(
        folder / "model.safetensors", tensors_of(case) if tensors is None else tensors
    )
    return folder
