"""Whether a model is where the plan put it.

The line "offloaded N/N layers" is never consulted: it only repeats the setting, and reads N/N
with the weights on the CPU too.
"""

from dataclasses import dataclass

from llamalift.proof.diagnose import Verdict
from llamalift.proof.log import Load, ServerRun

MIB = 1 << 20
# Devices only ever pad buffers. This covers rounding, and is far below one layer of any model.
_TOLERANCE = 0.002
_PADDING = 0.02
# A driver may back a buffer with memory only once it is written to.
RESIDENT_SHARE = 0.9


@dataclass(frozen=True)
class ExpectedPlacement:
    """Where the plan puts one model's weights and cache."""

    on_gpu: bool
    gpu_bytes: int
    context: int
    whole: bool = True
    """The stack keeps no layers or experts on the CPU."""
    gpu_cache_mib: float | None = None
    """The least of the cache that belongs on GPUs, when some layers keep theirs on the CPU."""
    idle_bytes: int = 0
    """Tensors that `gpu_bytes` leaves out already, since most builds do not load them."""
    unsure_bytes: int = 0
    """The part of `gpu_bytes` that an unfamiliar architecture may keep off the GPU by design."""
    draft: "ExpectedPlacement | None" = None
    """Of a head or a draft model in a file of its own."""
    quantised_cache: bool = False
    needs_cache: bool = True
    """An encoder has none."""


@dataclass(frozen=True)
class Judgement:
    """Where a model is, and whether that is where the plan put it."""

    verdict: Verdict
    problem: str | None = None
    """Cause and remedy, when the placement is not the plan's."""


def judge(run: ServerRun, expected: ExpectedPlacement) -> Judgement:
    """Hold the run's main model, and any draft, against where the plan put it."""
    load = next((load for load in run.loads if load.weights), None)
    if load is None:
        if run.fatal:
            return Judgement("failed", "The model did not load. The log says why.")
        return Judgement(
            "unknown",
            "The log does not say where the weights are. Use a llama-server that prints its "
            "buffer sizes at -lv 4.",
        )
    judgement = _judge_weights(run, load, expected) or _judge_cache(run, load, expected)
    if not judgement.problem and load.context is not None and load.context < expected.context:
        return Judgement(
            judgement.verdict,
            f"The server gives a request {load.context:,} tokens, not the {expected.context:,} "
            "asked for. Lower context, or check extra_args.",
        )
    if not judgement.problem and (problem := _work_on_cpu(run, load, expected)):
        return Judgement("partial", problem)
    if not judgement.problem and expected.draft:
        later = ServerRun([each for each in run.loads if each is not load], run.devices)
        if problem := judge(later, expected.draft).problem:
            return Judgement("partial", f"The draft is not where it should be. {problem}")
    return judgement


def memory_problem(run: ServerRun, used_mib: int | None) -> str | None:
    """Return a cause and a remedy unless the driver's own count bears the log out."""
    claimed = sum(run.split(load.weights)[0] for load in run.loads)
    if used_mib is None or used_mib + 1 >= claimed * RESIDENT_SHARE:
        return None
    return (
        f"The log puts {claimed:,.0f} MiB of weights on the GPU, and the driver counts only "
        f"{used_mib:,} MiB in use, so they lie in system memory. Free the GPU of other programs, "
        "and turn off unified memory or the driver's fallback to system memory."
    )


def _work_on_cpu(run: ServerRun, load: Load, expected: ExpectedPlacement) -> str | None:
    """Return what the CPU computes although all buffers lie on the GPU."""
    if expected.on_gpu and run.projector_on_cpu:
        return "The vision projector is on the CPU. Use an engine that offloads it."
    # The graph goes back to the CPU in each layer that the backend has no attention kernel for.
    splits = load.figures.get("splits", 0)
    layers = load.figures.get("n_layer", 0)
    # On the CPU, BLAS splits it as often.
    all_on_gpu = expected.on_gpu and expected.whole
    if all_on_gpu and expected.quantised_cache and splits > max(layers, 2 * len(load.weights)):
        return (
            "The GPU has no attention kernel for this kv_type, so the CPU would compute it. Use "
            "kv_type: f16. For most models it also has one for q8_0 and q4_0."
        )
    return None


def _judge_weights(run: ServerRun, load: Load, expected: ExpectedPlacement) -> Judgement | None:
    on_gpus = run.split(load.weights)[0]
    if not on_gpus:
        problem = (
            "All weights are in system memory: the CPU would do the work. Check that the engine "
            "was built for this backend and that the driver works."
        )
        return Judgement("none", problem if expected.on_gpu else None)
    unused = max(0, sum(load.unused.values()) - expected.idle_bytes)
    wanted = (expected.gpu_bytes - expected.unsure_bytes - unused) / MIB
    rounding = 0.01 * len(load.weights)
    if on_gpus < wanted * (1 - _TOLERANCE) - rounding:
        return Judgement(
            "partial",
            f"Only {on_gpus:,.2f} of {wanted:,.2f} MiB of weights are on the GPU. Remove what "
            "keeps tensors on the CPU (--cpu-moe, -ot, --fit), or ask for it with cpu_experts or "
            "gpu_layers.",
        )
    # A mapped buffer spans all of the file between its first tensor and its last.
    mapped = any(run.is_gpu(device) and device.endswith("_Mapped") for device in load.weights)
    most = (expected.gpu_bytes + expected.idle_bytes) / MIB * (1 + _PADDING) + rounding
    if not (expected.whole or mapped) and on_gpus > most:
        return Judgement(
            "partial",
            f"{on_gpus:,.2f} MiB of weights are on the GPU, where gpu_layers and cpu_experts leave "
            f"{wanted:,.2f}. Check that the engine obeys them, or remove them.",
        )
    return None


def _judge_cache(run: ServerRun, load: Load, expected: ExpectedPlacement) -> Judgement:
    on_gpus, in_system = run.split(load.cache)
    if not (on_gpus or in_system or expected.needs_cache):
        return Judgement("full" if expected.whole else "partial")
    if not (on_gpus or in_system):
        return Judgement(
            "unknown",
            "The log does not say where the KV cache is. For an encoder, set embedding: true.",
        )
    least = expected.gpu_cache_mib
    is_misplaced = bool(in_system) if least is None else on_gpus < least
    if is_misplaced:
        return Judgement(
            "partial",
            f"{in_system:,.2f} MiB of the KV cache is in system memory. Use an engine that is not "
            "started with -nkvo.",
        )
    return Judgement("full" if expected.whole else "partial")
