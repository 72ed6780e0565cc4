"""Whether the model is where the plan put it.

The line "offloaded N/N layers" is never consulted: it only repeats the setting, and reads N/N
with the weights on the CPU too.
"""

from dataclasses import dataclass
from typing import Literal

from llamalift.proof.log import Placement, is_gpu

MIB = 1 << 20
# Devices only ever pad buffers. This covers rounding, and is far below one layer of any model.
_TOLERANCE = 0.002

Verdict = Literal["full", "partial", "none", "unknown", "failed"]


@dataclass(frozen=True)
class Expected:
    on_gpu: bool
    gpu_bytes: int
    context: int


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    problem: str | None = None
    """Cause and remedy, when the placement is not the plan's."""


def judge(found: Placement, expected: Expected) -> Judgement:
    if not found.weights:
        if found.failed:
            return Judgement("failed", "The model did not load. The log says why.")
        return Judgement(
            "unknown",
            "The log does not say where the weights are. Use a llama-server that prints its "
            "buffer sizes at -lv 4.",
        )
    judgement = _judge_placement(found, expected)
    if not judgement.problem and found.context is not None and found.context < expected.context:
        return Judgement(
            judgement.verdict,
            f"The server gives a request {found.context:,} tokens, not the {expected.context:,} "
            "asked for. Lower context, or check extra_args.",
        )
    return judgement


def _judge_placement(found: Placement, expected: Expected) -> Judgement:
    on_gpus = [mib for device, mib in found.weights.items() if is_gpu(device)]
    if not any(on_gpus):
        problem = (
            "All weights are in system memory: the CPU would do the work. Check that the engine "
            "was built for this backend and that the driver works."
        )
        return Judgement("none", problem if expected.on_gpu else None)
    wanted = (expected.gpu_bytes - found.unused_bytes) / MIB
    if sum(on_gpus) < wanted * (1 - _TOLERANCE) - 0.01 * len(on_gpus):
        return Judgement(
            "partial",
            f"Only {sum(on_gpus):,.2f} of {wanted:,.2f} MiB of weights are on the GPU. Remove "
            "what keeps tensors on the CPU from extra_args (--cpu-moe, --n-cpu-moe, -ot).",
        )
    if not any(found.cache.values()):
        return Judgement(
            "unknown",
            "The log does not say where the KV cache is. Use a model that generates text.",
        )
    if on_cpu := sum(mib for device, mib in found.cache.items() if not is_gpu(device)):
        return Judgement(
            "partial",
            f"{on_cpu:,.2f} MiB of the KV cache is in system memory. Remove -nkvo from extra_args.",
        )
    return Judgement("full")
