"""Which of llama.cpp's official images suits a host."""

from llamalift.plan import cuda
from llamalift.spec.engine import Backend, EngineSpec
from llamalift.values.facts import Facts

PINNED_IMAGE = "b11223"
KNOWN_IMAGES = (PINNED_IMAGE, "b12110")
INNER_PORT = 8080
"""The image's health check is fixed to it."""

# The CUDA of `-cuda13` at b11312. Both images hold only PTX for the T4, A100 and H100, which a
# driver older than the image's CUDA cannot compile.
_CUDA13 = (13, 4)
# CUDA 12.8 does not know the GB10, and `-cuda13` holds its machine code.
_ONLY_IN_CUDA13 = (12, 1)


def image_tag(version: str, facts: Facts, backend: Backend) -> str:
    if facts.mac and backend not in ("cpu", "rpc"):
        raise cuda.Unsuitable("a container on a Mac has no GPU")
    if backend == "rocm" and facts.arch != "x86_64":
        raise cuda.Unsuitable(f"there is no ROCm image for {facts.arch}")
    flavours = {"rocm": "-rocm", "vulkan": "-vulkan"}
    flavour = _cuda_flavour(facts) if backend == "cuda" else flavours.get(backend, "")
    return f"server{flavour}-{version}"


def uses_nvidia(facts: Facts, backend: Backend) -> bool:
    """Whether the container gets its GPU from NVIDIA's Container Toolkit."""
    return backend == "cuda" or (backend == "vulkan" and bool(facts.driver.gpus))


def gpu_access(facts: Facts, backend: Backend) -> str | None:
    if uses_nvidia(facts, backend):
        return "nvidia" if backend == "cuda" else "nvidia-graphics"
    return "render" if backend in ("rocm", "vulkan") else None


def shares_network(engine: EngineSpec) -> bool:
    """A container of its own network cannot reach an RPC server on the host's loopback."""
    return any(endpoint.startswith(("127.", "localhost:")) for endpoint in engine.rpc)


def _cuda_flavour(facts: Facts) -> str:
    newest, cards = cuda.driver_cuda(facts.driver), cuda.card_numbers(facts.driver)
    if newest < (12, 8):
        raise cuda.Unsuitable(
            f"the image is CUDA 12.8, which needs driver 570 or newer, and the host has "
            f"{facts.driver.version}"
        )
    takes_13 = newest >= _CUDA13 or (newest >= (13, 0) and cards == [_ONLY_IN_CUDA13])
    return "-cuda13" if takes_13 and min(cards) >= (7, 5) else "-cuda"
