"""Where a log says that a model is, with no plan to hold it against."""

from typing import Literal

from llamalift.proof.embeddings import only_embeddings
from llamalift.proof.log import Load, ServerRun, is_software

Verdict = Literal["full", "partial", "none", "unknown", "failed"]
Finding = tuple[Verdict, str | None, str | None]
"""A verdict, its cause and its remedy."""

UNTOLD: Finding = (
    "unknown",
    "The log does not say where the weights and the KV cache are.",
    "Save the whole log of a start with -lv 4 (for the bindings, verbose=True).",
)
_ALL_LAYERS = "Ask for all layers: -ngl all for llama-server, n_gpu_layers=-1 for the bindings."
_IF_TOO_LARGE = (
    "If the model then does not fit, lower the context or choose a smaller quantisation."
)
_NO_OVERRIDES = (
    f"Remove --cpu-moe, --n-cpu-moe and -ot, and pass -ngl all --fit off. {_IF_TOO_LARGE}"
)
_UNQUANTISED = {"f32", "f16", "bf16"}


def place_load(run: ServerRun, load: Load) -> Finding:
    """Return where one of a run's models is."""
    return _by_buffers(run, load) if load.weights else _by_layers(run, load)


def place_by_hints(run: ServerRun) -> Finding:
    """Return what a log at the default verbosity tells. It never shows a full offload."""
    # An RPC device is listed after the CPU, so only a log that goes on has the whole list.
    is_listed = "CPU" in run.available and run.ending.loaded
    if "no device" in run.hints or (is_listed and not any(map(run.is_gpu, run.available))):
        return _on_cpu(run, Load(weights=dict.fromkeys(run.available, 0)))
    if "tensors on cpu" in run.hints:
        return (
            "partial",
            "The loader warns that tensors were put on the CPU. In a mixture of experts, --fit and "
            "--cpu-moe move experts there.",
            _NO_OVERRIDES,
        )
    if "layers on cpu" in run.hints:
        return (
            "partial",
            "Some layers are on the CPU: by the setting, or since no more fit.",
            f"{_ALL_LAYERS} {_IF_TOO_LARGE}",
        )
    return UNTOLD


def _by_buffers(run: ServerRun, load: Load) -> Finding:
    on_gpus, in_system = run.split(load.weights)
    if not on_gpus:
        # The CPU's buffer is listed first, so a log that stops there may have gone on to a GPU's.
        is_cut = not (load.cache or load.has_context or run.ending.loaded)
        if is_cut and load.offloaded and load.offloaded[0]:
            return UNTOLD
        return _on_cpu(run, load)
    if layers := _some_layers(load):
        return layers
    # And one that starts after it hides how much lies there.
    if not (in_system or load.offloaded or run.split(load.cache)[1]):
        return UNTOLD
    gpus = sum(map(run.is_gpu, load.weights))
    work_on_cpu = _cache_on_cpu() if run.split(load.cache)[1] else _work_on_cpu(load, gpus)
    if in_system and not _holds_only_tables(run, load, gpus, has_other_cause=bool(work_on_cpu)):
        return (
            "partial",
            f"{in_system:,.2f} MiB of weights are in system memory, more than the embedding "
            "tables. In a mixture of experts, --fit and --cpu-moe move experts there.",
            _NO_OVERRIDES,
        )
    if work_on_cpu:
        return work_on_cpu
    if run.projector_on_cpu:
        return "partial", "The vision projector is on the CPU.", "Remove --no-mmproj-offload."
    # An encoder has no cache.
    return ("full", None, None) if any(load.cache.values()) or load.has_context else UNTOLD


def _holds_only_tables(run: ServerRun, load: Load, gpus: int, *, has_other_cause: bool) -> bool:
    """Return whether system memory holds no weights but the embedding tables."""
    splits = load.figures.get("splits")
    is_main = load is run.loads[0]
    if is_main and "tensors on cpu" in run.hints and splits and splits > gpus + 1:
        return False
    on_gpus, in_system = run.split(load.weights)
    # Attention on the CPU splits the graph as often as experts there do.
    is_explained = has_other_cause and bool(_quantised_types(load) or run.split(load.cache)[1])
    return only_embeddings(load, on_gpus, in_system, gpus, splits=None if is_explained else splits)


def _quantised_types(load: Load) -> list[str]:
    return sorted(load.kv_types - _UNQUANTISED - {"none"})


def _work_on_cpu(load: Load, gpus: int) -> Finding | None:
    """Find a graph that goes back to the CPU in each layer that the GPU lacks a kernel for."""
    splits = load.figures.get("splits", 0)
    layers = load.figures.get("n_layer", 0)
    if not layers and load.offloaded:
        layers = load.offloaded[1] - 1
    if not layers or splits <= 2 * gpus + 2:
        return None
    # A hybrid model attends in as few as every eighth layer.
    most_splits = layers if gpus > 1 else layers // 4
    if (types := _quantised_types(load)) and splits > most_splits:
        return (
            "partial",
            f"The CPU computes attention: the GPU has no kernel for a KV cache of "
            f"{' and '.join(types)} in this model, so the graph splits {splits} times.",
            "Give K and V one type, q8_0 or q4_0 (-ctk and -ctv, or kv_type), or f16 if they have "
            "it already.",
        )
    # Between several GPUs, a graph may split as often and never touch the CPU.
    if gpus == 1 and splits >= 2 * layers:
        return (
            "partial",
            f"The CPU computes a part of each layer, most often attention: the graph splits "
            f"{splits} times in {layers} layers.",
            "Leave flash attention at auto (-fa auto), and use a newer llama.cpp, whose GPU "
            "backend may have the missing kernel.",
        )
    return None


def _by_layers(run: ServerRun, load: Load) -> Finding:
    """Place a load with no buffers of weights, as builds of 2023 and excerpts have."""
    marks = load.marks
    offloaded, layers = load.offloaded or (None, 0)
    if "metal" in marks:
        return "full", None, None
    if offloaded == 0 or ("no vram" in marks and "vram" not in marks):
        return _on_cpu(run, load)
    if some := _some_layers(load):
        return some
    if not (offloaded or "vram" in marks or run.split(load.cache)[0]):
        whole = {"memory", "cache"} <= marks or "no blas" in marks
        return _on_cpu(run, load) if whole else UNTOLD
    if run.split(load.cache)[1] or "cache on cpu" in marks:
        return _cache_on_cpu()
    if not marks & {"vram", "memory"}:
        return UNTOLD
    # Until December 2023 the two halves of the cache counted as two more layers.
    counts_cache = "n_layer" in load.figures and layers == load.figures["n_layer"] + 3
    if offloaded and ("keys on gpu" in marks or counts_cache):
        return "full", None, None
    return _cache_on_cpu() if "cache" in marks or not offloaded else UNTOLD


def _some_layers(load: Load) -> Finding | None:
    offloaded, layers = load.offloaded or (0, 0)
    if offloaded >= layers:
        return None
    return (
        "partial",
        f"Only {offloaded} of {layers} layers are on the GPU: the setting, or all that fit.",
        f"{_ALL_LAYERS} {_IF_TOO_LARGE}",
    )


def _cache_on_cpu() -> Finding:
    return (
        "partial",
        "The KV cache is in system memory.",
        "Remove -nkvo (for the bindings, offload_kqv=False). A build from before June 2023 cannot "
        "offload the cache.",
    )


def _on_cpu(run: ServerRun, load: Load) -> Finding:
    described = {**run.available, **run.devices}
    if any(is_software(described.get(device, "")) for device in load.weights):
        return (
            "none",
            "The Vulkan device is a software renderer, which runs on the CPU.",
            "Install the GPU's Vulkan driver, and give a container the GPU's devices.",
        )
    if load.offloaded and load.offloaded[0] == 0:
        return "none", "The model is on the CPU: no layer was offloaded.", _ALL_LAYERS
    return (
        "none",
        "The model is on the CPU: the engine is a CPU-only build, or was given no device.",
        "Use a build for your GPU, check it with --list-devices, and remove --device none.",
    )
