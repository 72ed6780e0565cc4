"""The route and backend for a host, and how llama.cpp is compiled there."""

from typing import Literal

from llamalift.errors import LlamaliftError
from llamalift.plan.cuda import capabilities
from llamalift.plan.memory import memory
from llamalift.plan.plan import Plan
from llamalift.spec.engine import EngineSpec
from llamalift.spec.stack import MachineSpec
from llamalift.values.facts import Facts
from llamalift.values.lock import LockedEngine

Route = Literal["source", "conda", "existing"]
Backend = Literal["cuda", "cpu", "rpc"]

PINNED_SOURCE = LockedEngine(version="b11312", commit="0c1e57098bba43ac29e6e3b677cdceebdd22334f")
_PINNED_CONDA = {"cpu": "b9222", "cuda": "b7880"}
_MIB_PER_COMPILER = 1536

BUILD_TOOLS = {"c++": "build-essential", "cmake": "cmake", "ninja": "ninja-build", "git": "git"}
"""Each program, and the package that holds it."""


def choose_route(engine: EngineSpec, machine: MachineSpec) -> Route:
    if engine.install != "auto":
        return engine.install
    if engine.path:
        return "existing"
    # Only conda works with no root and no compiler, which a user's own machine may lack.
    return "source" if machine.rented or engine.rpc or engine.cmake_args else "conda"


def choose_backend(plan: Plan, facts: Facts) -> Backend:
    """The backend, once the host is seen to be able to serve it."""
    driver, backend = facts.driver, plan.engine.backend
    if plan.engine.rpc:
        return "rpc"
    if backend == "cpu":
        return "cpu"
    if driver.error:
        raise LlamaliftError(f"nvidia-smi fails, so the GPU cannot be used: {driver.error}")
    if not driver.gpus:
        if backend == "auto" and not plan.machine.rented:
            return "cpu"
        raise LlamaliftError(
            "The host has no NVIDIA driver (nvidia-smi is missing), and we never install one. "
            "Use a machine that has it, or set engine.backend: cpu."
        )
    _require_room(plan, facts)
    return "cuda"


def conda_spec(engine: EngineSpec, backend: Backend) -> str:
    version = engine.version or _PINNED_CONDA[backend]
    return f"llama.cpp =={version.removeprefix('b')} {backend}*"


def cmake_options(
    plan: Plan, source: LockedEngine, facts: Facts, backend: Backend, toolkit: str | None
) -> list[str]:
    settings = {
        "CMAKE_BUILD_TYPE": "Release",
        # A shallow clone cannot count its own commits.
        "LLAMA_BUILD_NUMBER": source.version.removeprefix("b"),
        "LLAMA_BUILD_COMMIT": source.commit[:9],
        "LLAMA_BUILD_TESTS": "OFF",
        "LLAMA_BUILD_EXAMPLES": "OFF",
        # The build would download the web UI, and take an unpinned one if its own is missing.
        "LLAMA_USE_PREBUILT_UI": "OFF",
        # The server fetches nothing itself. Older builds call this setting LLAMA_CURL.
        "LLAMA_OPENSSL": "OFF",
        "LLAMA_CURL": "OFF",
        "CMAKE_BUILD_WITH_INSTALL_RPATH": "ON",
        "CMAKE_INSTALL_RPATH": "@loader_path" if facts.system == "darwin" else "$ORIGIN",
    }
    if backend == "rpc":
        settings["GGML_RPC"] = "ON"
    if backend == "cuda":
        folder = f"/usr/local/cuda-{toolkit}"
        settings |= {
            "GGML_CUDA": "ON",
            # nvcc is not on a non-login shell's PATH, and the system's own may be.
            "CMAKE_CUDA_COMPILER": f"{folder}/bin/nvcc",
            "CUDAToolkit_ROOT": folder,
            "CMAKE_INSTALL_RPATH": f"$ORIGIN;{folder}/lib64",
            # Ubuntu 22.04's CMake cannot detect the GPU, and machine code needs no PTX compiler.
            "CMAKE_CUDA_ARCHITECTURES": ";".join(
                f"{capability.replace('.', '')}-real" for capability in capabilities(facts.driver)
            ),
        }
    defines = [f"-D{name}={value}" for name, value in settings.items()]
    return ["-GNinja", *defines, *plan.engine.cmake_args]


def compilers(facts: Facts) -> int:
    """How many run at once: more than the memory allows get killed."""
    return max(1, min(facts.cores, facts.ram_mib // _MIB_PER_COMPILER))


def _require_room(plan: Plan, facts: Facts) -> None:
    count, gpus = plan.machine.gpus, facts.driver.gpus
    if len(gpus) < count:
        raise LlamaliftError(
            f"The stack asks for {count} GPUs, and the host has {len(gpus)}. Lower machine.gpus."
        )
    sizes = sorted((gpu.memory_mib or 0 for gpu in gpus), reverse=True)[:count]
    # The weights alone, since the KV figure can be an upper bound and trying now costs nothing.
    need = sum(memory(model).weights_mib for model in plan.models)
    if all(sizes) and need > sum(sizes):
        raise LlamaliftError(
            f"The weights of {plan.models[0].alias} need {need / 1024:.1f} GiB, and {count} of "
            f"this host's GPUs have {sum(sizes) / 1024:.1f}. Choose a smaller quantisation, or "
            "raise machine.gpus."
        )
