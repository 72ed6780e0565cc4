"""Which backend a host gets, and which of its devices."""

import re
from collections.abc import Sequence

from llamalift.errors import LlamaliftError
from llamalift.onhost.system.gpus import filter_visible
from llamalift.plan.plan import Plan
from llamalift.proof.devices import listed_devices
from llamalift.proof.host_checks import hidden_by
from llamalift.proof.log import is_software
from llamalift.spec.routes import Backend
from llamalift.values.facts import Facts, Gpu

# Metal's one device was called Metal until early 2026.
_DEVICE_NAMES = {
    "cuda": ("CUDA",),
    "rocm": ("ROCm",),
    "vulkan": ("Vulkan",),
    "metal": ("MTL", "Metal"),
}
# In MiB. Less is a display's card or an integrated GPU's share, which the margins would fill.
_SMALLEST_WORTH_USING = 3500
_INTEGRATED = re.compile(r"(Intel(?!.*Arc\(tm\) [AB]\d)|Radeon).*Graphics")


def choose_backend(plan: Plan, facts: Facts) -> Backend:
    """Return the backend for a host, and raise if the host cannot serve it."""
    backend = "rpc" if plan.engine.rpc else plan.engine.backend
    if backend == "auto":
        backend = _detect(plan, facts)
    if problem := _problem(backend, facts):
        raise LlamaliftError(problem)
    gpus = _all_gpus(backend, facts)
    wanted = plan.machine.gpu_count
    if gpus and (count := len(gpus_of(backend, facts))) < wanted:
        raise LlamaliftError(
            f"The stack asks for {wanted} GPUs, and the host has {count}. Lower machine.gpus."
        )
    vendor = "nvidia" if backend == "cuda" else "amd"
    if gpus and (hiding := hidden_by(facts.variables, vendor, len(gpus))):
        raise LlamaliftError(f"{hiding} hides every GPU from the host's logins. Unset it there.")
    return backend


def needs_gpu(plan: Plan, facts: Facts | None = None) -> bool:
    """Return whether the stack uses a GPU of the host's own. Without facts, `auto` may."""
    if plan.engine.rpc or plan.engine.backend in ("cpu", "rpc"):
        return False
    if plan.engine.backend != "auto" or facts is None or plan.machine.kind.is_on_cluster:
        return True
    return _detect(plan, facts) != "cpu"


def gpus_of(backend: Backend, facts: Facts) -> tuple[Gpu, ...]:
    """Return the GPUs that the engine may use. There are none where only the engine can tell."""
    return tuple(filter_visible(_all_gpus(backend, facts), facts.variables))


def _all_gpus(backend: Backend, facts: Facts) -> tuple[Gpu, ...]:
    return {"cuda": facts.driver.gpus, "rocm": facts.amd}.get(backend, ())


def choose_devices(plan: Plan, backend: Backend, listing: str) -> list[str] | None:
    """Return the devices to serve on, from the engine's --list-devices. None if it sees too few."""
    if backend in ("cpu", "rpc"):
        return [f"RPC{index}" for index in range(len(plan.engine.rpc))]
    found = [
        device
        for device in listed_devices(listing)
        if device.name.startswith(_DEVICE_NAMES[backend]) and not is_software(device.description)
    ]
    # An integrated GPU may claim all of the RAM as its own.
    best = sorted(found, key=lambda d: (bool(_INTEGRATED.search(d.description)), -d.memory_mib))
    # ROCm gives some discrete cards the name of an integrated one.
    discrete = [each for each in found if not _INTEGRATED.search(each.description)] or found
    count = gpus_to_use(plan, [each.memory_mib for each in discrete])
    chosen = [device.name for device in found if device in best[:count]]
    return chosen if len(chosen) == count else None


def gpus_to_use(plan: Plan, sizes: Sequence[int | None]) -> int:
    """Return how many of a host's GPUs, of these MiB, the server gets."""
    if plan.machine.gpus != "auto":
        return plan.machine.gpus
    return max(1, sum(mib is None or mib >= _SMALLEST_WORTH_USING for mib in sizes))


def device_sizes(plan: Plan, backend: Backend, facts: Facts) -> list[int | None]:
    """Return the MiB of each device that the server gets, or None where that is not known."""
    if backend == "cpu":
        return []
    if backend == "rpc":
        return [None] * len(plan.engine.rpc)
    cards = gpus_of(backend, facts)
    if backend == "vulkan":
        cards = facts.driver.gpus or facts.amd
    sizes = [gpu.memory_mib for gpu in cards]
    count = gpus_to_use(plan, sizes)
    if not sizes:
        # A Mac's GPU has its RAM, and no more.
        return [facts.ram_mib if backend == "metal" else None] * count
    return sorted(sizes, key=lambda mib: -(mib or 0))[:count]


def device_names(plan: Plan, backend: Backend) -> str:
    """Return what the devices should be called, for a message."""
    if backend == "rpc":
        return ", ".join(f"RPC{index}" for index in range(len(plan.engine.rpc)))
    name = _DEVICE_NAMES[backend][0]
    count = plan.machine.gpu_count
    return ", ".join(f"{name}{index}" for index in range(count))


def _detect(plan: Plan, facts: Facts) -> Backend:
    nvidia = bool(facts.driver.gpus or facts.driver.error or "nvidia" in facts.cards)
    kind = plan.machine.kind
    engine = plan.engine
    if kind.is_on_cluster and not (nvidia or facts.amd):
        raise LlamaliftError(
            "The job's node shows no GPU. Choose a partition that has them, or set "
            "engine.backend: cpu."
        )
    if nvidia or kind.has_nvidia_gpu or engine.cuda or engine.toolkit == "full":
        return "cuda"
    if facts.amd:
        return "rocm"
    if "amd" in facts.cards:
        return "vulkan"
    return "metal" if facts.mac and facts.arch == "arm64" else "cpu"


def _problem(backend: Backend, facts: Facts) -> str | None:
    driver = facts.driver
    if backend == "cuda" and driver.error:
        return f"nvidia-smi fails, so the GPU cannot be used: {driver.error}"
    if backend == "cuda" and not driver.gpus:
        return (
            "The host has no NVIDIA driver (nvidia-smi is missing), and llamalift never installs "
            "one. Use a machine that has it, or set engine.backend: cpu."
        )
    if backend == "rocm" and not facts.amd:
        return (
            "The host shows no AMD GPU (/dev/kfd), and llamalift never installs a driver. Use a "
            "machine that has amdgpu loaded, or set engine.backend: vulkan or cpu."
        )
    if backend == "vulkan" and not (facts.render_nodes or driver.gpus or facts.amd):
        return (
            "The host shows no GPU for Vulkan (/dev/dri has no render node). Use a machine with a "
            "GPU and its driver, or set engine.backend: cpu."
        )
    if backend == "metal" and not (facts.mac and facts.arch == "arm64"):
        return (
            f"Metal needs a Mac with Apple silicon, and the host is {facts.system} on "
            f"{facts.arch}. Change engine.backend."
        )
    return None
