"""Where a llama.cpp log says the bytes went.

Lines may start with anything (a time, a journal's prefix), and function names differ by build,
so nothing here is anchored to the start of a line.
"""

import re
from dataclasses import dataclass, field

_BUFFER = re.compile(r"(\S+) +(?:(model|KV|RS|compute|output) +)?buffer size = +(\d+\.?\d*) MiB")
_UNUSED = re.compile(r"model has unused tensor (\S+) \(size = (\d+) bytes\)")
_SLOT_CONTEXT = re.compile(r"(?:n_ctx_slot|new slot, n_ctx) += +(\d+)")
_SEQUENCE_CONTEXT = re.compile(r"n_ctx_(?:per_)?seq += +(\d+)")
_FAILED = re.compile(r"error loading model|failed to load model|failed to allocate|invalid device")


@dataclass
class Placement:
    """MiB on each device, for the main model."""

    weights: dict[str, float] = field(default_factory=dict)
    cache: dict[str, float] = field(default_factory=dict)
    """The KV cache and any recurrent state."""
    unused_bytes: int = 0
    """Tensors in the file that the engine does not load."""
    context: int | None = None
    """Tokens that one request may use."""
    failed: bool = False


def is_gpu(device: str) -> bool:
    # CUDA_Host and its like are pinned system memory.
    return not (device.startswith(("CPU", "BLAS", "AMX")) or device.endswith("_Host"))


def read_log(text: str) -> Placement:
    loads: list[Placement] = []
    in_weights = False
    for device, kind, size in _BUFFER.findall(text):
        # Builds of 2024 name no kind on the weights' lines.
        weights = kind in ("model", "")
        if not loads or (weights and not in_weights):
            loads.append(Placement())
        in_weights = weights
        if kind in ("compute", "output"):
            continue
        buffers = loads[-1].weights if weights else loads[-1].cache
        name = device.partition("[")[0]  # RPC0[127.0.0.1:50052]
        buffers[name] = round(buffers.get(name, 0.0) + float(size), 2)
    # Some builds first rehearse the load with empty buffers. A draft model loads after the main.
    found = next((load for load in loads if any(load.weights.values())), Placement())
    found.unused_bytes = sum(int(size) for size in dict(_UNUSED.findall(text)).values())
    contexts = _SLOT_CONTEXT.findall(text) or _SEQUENCE_CONTEXT.findall(text)
    found.context = int(contexts[-1]) if contexts else None
    found.failed = bool(_FAILED.search(text))
    return found
