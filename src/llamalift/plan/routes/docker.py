"""Which of llama.cpp's official images suits a host."""

from llamalift.plan import cuda
from llamalift.spec.routes import Backend
from llamalift.spec.sections.engine import EngineSpec
from llamalift.values.catalog.builds import IMAGE_SUFFIXES, build_number, cuda13_image_version
from llamalift.values.facts import Facts

INNER_PORT = 8080
"""The image's health check is fixed to it."""

IMAGE_CUDA = "12.8"
IMAGE_PROGRAM = "/app/llama-server"
"""Its libraries lie beside it, and it finds them only from the image's working folder."""

_IMAGE_CUDA = cuda.number(IMAGE_CUDA)
# The cards whose machine code the images hold. For the others they hold PTX, which a driver older
# than the image's CUDA cannot compile.
_MACHINE_CODE = ((8, 6), (8, 9))
# CUDA 12.8 does not know the GB10, and `-cuda13` holds its machine code.
_ONLY_IN_CUDA13 = (12, 1)


def image_tag(version: str, facts: Facts, backend: Backend) -> str:
    """Return the tag of a build's image for this host, or raise Unsuitable."""
    if facts.mac and backend not in ("cpu", "rpc"):
        raise cuda.Unsuitable("a container on a Mac has no GPU")
    if backend == "rocm" and facts.arch != "x86_64":
        raise cuda.Unsuitable(f"there is no ROCm image for {facts.arch}")
    flavours = {"rocm": "-rocm", "vulkan": "-vulkan"}
    flavour = _cuda_flavour(version, facts) if backend == "cuda" else flavours.get(backend, "")
    return format_tag(flavour, version)


def format_tag(flavour: str, version: str) -> str:
    """Return the tag of a build's image. `flavour` is such as `-cuda`, and empty for the CPU."""
    return f"server{flavour}-{IMAGE_SUFFIXES.get(version, version)}"


def repository_of(mirror: str) -> str:
    """Return a registry's address as an image's name has it."""
    return mirror.partition("://")[2]


def require_serves_container(facts: Facts, backend: Backend) -> None:
    """Raise Unsuitable unless the CUDA 12 image serves as a rented container on this host."""
    if backend in ("rocm", "vulkan"):
        raise cuda.Unsuitable(f"a container gets the CUDA image, which has no {backend} build")
    if backend == "cuda" and _ONLY_IN_CUDA13 in cuda.card_numbers(facts.driver):
        raise cuda.Unsuitable(f"the image's CUDA {IMAGE_CUDA} does not know this card")
    # NVIDIA's hook refuses to start it, whatever the card and the backend.
    if facts.driver.version and cuda.driver_cuda(facts.driver) < _IMAGE_CUDA:
        raise cuda.Unsuitable(
            f"the image needs driver 570 or newer, and the host has {facts.driver.version}"
        )


def driver_is_older(facts: Facts, backend: Backend) -> bool:
    """Return whether the image's CUDA is newer than the driver's, which NVIDIA's hook refuses."""
    return backend == "cuda" and cuda.driver_cuda(facts.driver) < _IMAGE_CUDA


def needs_new_driver(facts: Facts) -> bool:
    """Return whether the driver has to compile the image's PTX for one of these cards."""
    return any(card not in _MACHINE_CODE for card in cuda.card_numbers(facts.driver))


def uses_nvidia(facts: Facts, backend: Backend) -> bool:
    """Return whether the container gets its GPU from NVIDIA's Container Toolkit."""
    return backend == "cuda" or (backend == "vulkan" and bool(facts.driver.gpus))


def gpu_access(facts: Facts, backend: Backend) -> str | None:
    """Return how the container reaches the GPU, as the agent names it. None if it needs none."""
    if uses_nvidia(facts, backend):
        return "nvidia" if backend == "cuda" else "nvidia-graphics"
    return "render" if backend in ("rocm", "vulkan") else None


def shares_network(engine: EngineSpec) -> bool:
    """Return whether the container needs the host's network, to reach RPC on its loopback."""
    return any(endpoint.startswith(("127.", "localhost:")) for endpoint in engine.rpc)


def _cuda_flavour(version: str, facts: Facts) -> str:
    newest = cuda.driver_cuda(facts.driver)
    cards = cuda.card_numbers(facts.driver)
    # Machine code runs on any driver of the same major version of CUDA.
    least, series = (_IMAGE_CUDA, 570) if needs_new_driver(facts) else ((12, 0), 525)
    if newest < least:
        raise cuda.Unsuitable(
            f"the image is CUDA 12.8, which on this card needs driver {series} or newer, and the "
            f"host has {facts.driver.version}"
        )
    if newest >= (13, 0) and cards == [_ONLY_IN_CUDA13]:
        return "-cuda13"
    cuda13 = cuda13_image_version(build_number(version))
    if cuda13 and newest >= cuda.number(cuda13) and min(cards) >= (7, 5):
        return "-cuda13"
    return "-cuda"
