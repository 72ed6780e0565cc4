"""Whether a server has loaded each LoRA adapter, at its scale and beside the layers it adapts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from llamalift.proof.log import ServerRun
from llamalift.proof.verdict import MIB

# The server keeps a scale in 32 bits.
_SCALE_TOLERANCE = 1e-5
# The log rounds each buffer to this.
_ROUNDING_MIB = 0.01


@dataclass(frozen=True)
class WantedAdapter:
    """What the stack asks of one adapter."""

    name: str
    path: str
    """Of its file on the host."""
    scale: float
    gpu_bytes: int


def adapters_problem(
    wanted: Sequence[WantedAdapter], run: ServerRun, scales: Mapping[str, float] | None
) -> str | None:
    """Return the first way in which the adapters differ from what was asked, with a remedy.

    `scales` is what the server lists, by path. The bindings list nothing, and give None.
    """
    for adapter in wanted:
        buffers = run.adapters.get(adapter.path)
        if not buffers or (scales is not None and adapter.path not in scales):
            return (
                f"The server has not loaded the adapter {adapter.name}. Check that the engine "
                "obeys its flags."
            )
        scale = adapter.scale if scales is None else scales[adapter.path]
        if not math.isclose(scale, adapter.scale, rel_tol=_SCALE_TOLERANCE):
            return (
                f"The server applies the adapter {adapter.name} at scale {scale:g}, not "
                f"{adapter.scale:g}. Check extra_args, and that no client posts to /lora-adapters."
            )
        on_gpus = run.split(buffers)[0]
        planned = adapter.gpu_bytes / MIB
        if on_gpus < planned - _ROUNDING_MIB * len(buffers):
            return (
                f"Only {on_gpus:,.2f} of {planned:,.2f} MiB of the adapter {adapter.name} are on "
                "the GPU, so the CPU would apply it. Use a newer engine."
            )
    return None
