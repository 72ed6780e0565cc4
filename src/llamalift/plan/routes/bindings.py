"""llama-cpp-python: which wheel suits a host, and the settings of its models."""

from collections.abc import Iterable, Sequence

from llamalift.onhost.server.settings import BindingsSettings
from llamalift.plan import cuda
from llamalift.plan.model import ModelPlan
from llamalift.plan.plan import Plan
from llamalift.plan.sizing.memory import cells
from llamalift.proof.devices import listed_devices
from llamalift.spec.routes import Backend
from llamalift.values.facts import Facts

ONE_AT_A_TIME = (
    "llama-cpp-python's server takes one request at a time, and holds one model at a time. For an "
    "endpoint that people share, use server: llama-server."
)

# Each index's CUDA, newest first, with the lowest and highest compute capability it serves.
_INDEXES = {
    "13.2": ((7, 5), None),
    "13.0": ((7, 5), None),
    "12.5": ((6, 0), None),
    "12.4": ((6, 0), None),
    "12.3": ((6, 0), None),
    "12.2": ((6, 0), None),
    "12.1": ((6, 0), None),
    "11.8": ((6, 0), (8, 9)),
}
_PYTHONS = ("3.10", "3.11", "3.12")
# ggml's numbers for its types, which is how the bindings take them.
_GGML_TYPES = {
    "f32": 0,
    "f16": 1,
    "q4_0": 2,
    "q4_1": 3,
    "q5_0": 6,
    "q5_1": 7,
    "q8_0": 8,
    "iq4_nl": 20,
    "bf16": 30,
}


def wheel_cudas(facts: Facts, locked: str | None = None, named: str | None = None) -> list[str]:
    """Return the CUDA versions whose wheel the driver runs and the GPUs accept, best first."""
    if facts.arch != "x86_64":
        raise cuda.Unsuitable(f"there is no CUDA wheel for {facts.arch}")
    if facts.python not in _PYTHONS:
        raise cuda.Unsuitable(
            f"the CUDA wheels are for Python {_PYTHONS[0]} to {_PYTHONS[-1]}, and the host has "
            f"{facts.python}"
        )
    newest = cuda.driver_cuda(facts.driver)
    cards = cuda.card_numbers(facts.driver)
    suitable = [
        version
        for version, (lowest, highest) in _INDEXES.items()
        if cuda.number(version) <= newest
        and min(cards) >= lowest
        and (highest is None or max(cards) <= highest)
    ]
    return cuda.narrowed(suitable, facts.driver, "wheel", locked, named)


def first_runnable(versions: Iterable[str], runtimes: Iterable[str]) -> str | None:
    """Return the first wheel that one of the runtimes serves: the same major version, no older."""
    have = [cuda.number(runtime) for runtime in runtimes]
    for version in versions:
        wanted = cuda.number(version)
        if any(each[0] == wanted[0] and each >= wanted for each in have):
            return version
    return None


def index_name(backend: Backend, cuda_version: str | None) -> str:
    """Return the name of the index that has the wheels for a backend, such as cu128."""
    if cuda_version:
        return f"cu{cuda_version.replace('.', '')}"
    return "metal" if backend == "metal" else "cpu"


def settings(plan: Plan, root: str, devices: Sequence[str], listing: str) -> BindingsSettings:
    """Return the settings that onhost/server/launcher.py reads.

    `root` is llamalift's folder on the host.
    """
    # The bindings take no list of devices, so the others get a share of nothing.
    seen = [device.name for device in listed_devices(listing)]
    split = {}
    if devices and not plan.engine.rpc and any(name not in devices for name in seen):
        split["tensor_split"] = [float(name in devices) for name in seen]
    on_gpu = bool(devices)
    return {
        "port": plan.server.port,
        "rpc": list(plan.engine.rpc),
        "devices": list(devices),
        "models": [
            {**_names(model, root), **_model(model, on_gpu=on_gpu), **split}
            for model in plan.models
        ],
    }


def _names(model: ModelPlan, root: str) -> dict[str, object]:
    """Return a model's alias, and the paths of its files. The bindings take one adapter."""
    parts = zip(("model", "lora_path"), (model.main, *model.adapters), strict=False)
    paths = {key: f"{root}/{part.path_on_host}" for key, part in parts}
    return {"model_alias": model.alias, **paths}


def _model(model: ModelPlan, *, on_gpu: bool) -> dict[str, object]:
    layers = -1 if model.gpu_layers == "all" else model.gpu_layers
    return {
        "n_gpu_layers": layers if on_gpu else 0,
        "n_ctx": cells(model),
        "type_k": _GGML_TYPES[model.kv_type],
        "type_v": _GGML_TYPES[model.kv_type],
        # A quantised V cache needs it, and without it the compute buffer outgrows the plan.
        "flash_attn": True,
        # The server's defaults would keep every token's logits in RAM, and lock the file there.
        "logits_all": False,
        "use_mlock": False,
        # The proof reads the log.
        "verbose": True,
    }
