"""How llama.cpp is compiled on a host."""

from dataclasses import dataclass
from typing import Any

from llamalift.files import fingerprint
from llamalift.plan.cuda import capabilities
from llamalift.plan.plan import Plan
from llamalift.spec.routes import Backend
from llamalift.values.catalog.builds import BUILDS
from llamalift.values.facts import Facts
from llamalift.values.lock import LockedEngine

MIB_PER_COMPILER = 1536

BUILD_TOOLS = {"c++": "build-essential", "cmake": "cmake", "ninja": "ninja-build", "git": "git"}
"""Each program, and the package that holds it."""
VULKAN_SDK = (
    "shaderc ==2026.2",
    "glslang ==16.3.0",
    "spirv-tools ==2026.2",
    "spirv-headers ==1.4.350.0",
    "libvulkan-headers",
    "libvulkan-loader",
)
"""From conda-forge, since Ubuntu 22.04 has no shader compiler. It lets versions be mixed whose
optimiser rejects what their compiler emits, so these are pinned together."""
ROCM_SDK = ("rocm-hip-runtime-dev", "hipblas-dev", "rocblas-dev")
"""From AMD's repository, where the host lists it."""


@dataclass(frozen=True)
class Build:
    """One way of compiling the engine. Its key names it on the host and in the cache."""

    cuda: str | None
    options: list[str]
    built_for: dict[str, Any]
    """All that the result depends on. The options hold the GPU's architecture."""

    @property
    def key(self) -> str:
        """A digest of all that the result depends on."""
        return fingerprint(self.built_for)

    @property
    def tools(self) -> list[str]:
        """The targets that are compiled beside llama-server."""
        return list(self.built_for.get("tools", ()))

    @property
    def folder(self) -> str:
        """Where it lies, within the stack's folder on the host."""
        return f"engines/{self.key}"


def conda_spec(version: str | None, backend: Backend) -> str:
    """Return the package to ask conda for. With no version, its solver takes the newest."""
    wanted = f"=={version.removeprefix('b')}" if version else f">={BUILDS[0]}"
    return f"llama.cpp {wanted} {'mps' if backend == 'metal' else backend}*"


def server_options(
    plan: Plan, source: LockedEngine, facts: Facts, backend: Backend, sdk: str | None
) -> list[str]:
    """Return CMake's options for llama-server. `sdk` is the folder of CUDA, ROCm or Vulkan."""
    settings = {
        "CMAKE_BUILD_TYPE": "Release",
        # A shallow clone cannot count its own commits.
        "LLAMA_BUILD_NUMBER": source.version.removeprefix("b"),
        "LLAMA_BUILD_COMMIT": source.commit[:9],
        "LLAMA_BUILD_TESTS": "OFF",
        "LLAMA_BUILD_EXAMPLES": "OFF",
        # The build would download the web UI, and take an unpinned one if its own is missing.
        "LLAMA_USE_PREBUILT_UI": "OFF",
        "CMAKE_BUILD_WITH_INSTALL_RPATH": "ON",
    }
    # Where Ninja cannot be installed, make will do.
    generator = "Unix Makefiles" if facts.in_job and "ninja" not in facts.programs else "Ninja"
    return [f"-G{generator}", *_defines(settings), *common_options(plan, facts, backend, sdk)]


def common_options(plan: Plan, facts: Facts, backend: Backend, sdk: str | None) -> list[str]:
    """Return the options that the bindings' build takes too. The user's come last."""
    beside = "@loader_path" if facts.mac else "$ORIGIN"
    libraries = f"{beside};{sdk}/{'lib64' if backend == 'cuda' else 'lib'}"
    settings = {
        # The engine fetches nothing itself. Older builds call this setting LLAMA_CURL.
        "LLAMA_OPENSSL": "OFF",
        "LLAMA_CURL": "OFF",
        "CMAKE_INSTALL_RPATH": libraries if sdk else beside,
        **_backend_settings(facts, backend, sdk),
    }
    return [*_defines(settings), *plan.engine.cmake_args]


def host_options(facts: Facts, backend: Backend) -> list[str]:
    """Return the options that keep a host's own software from spoiling a CUDA build."""
    if backend != "cuda":
        return []
    return _defines(
        {
            # nvcc would call gcc, which on some images is a newer GCC that lacks its C++ half.
            "CMAKE_CUDA_HOST_COMPILER": facts.compiler,
            # A build that is linked with NCCL does not start on a host without it.
            "GGML_CUDA_NCCL": "OFF",
        }
    )


def compilers(facts: Facts) -> int:
    """Return how many compilers run at once. More than the memory allows would be killed."""
    return max(1, min(facts.cores, facts.login_ram_mib // MIB_PER_COMPILER))


def _backend_settings(facts: Facts, backend: Backend, sdk: str | None) -> dict[str, str]:
    if backend == "cuda":
        return {
            "GGML_CUDA": "ON",
            # nvcc is not on a non-login shell's PATH, and the system's own may be.
            "CMAKE_CUDA_COMPILER": f"{sdk}/bin/nvcc",
            "CUDAToolkit_ROOT": f"{sdk}",
            # Ubuntu 22.04's CMake cannot detect the GPU, and machine code needs no PTX compiler.
            "CMAKE_CUDA_ARCHITECTURES": ";".join(
                f"{capability.replace('.', '')}-real" for capability in capabilities(facts.driver)
            ),
        }
    if backend == "rocm":
        targets = sorted({gpu.capability for gpu in facts.amd if gpu.capability})
        return {
            "GGML_HIP": "ON",
            "CMAKE_HIP_COMPILER": f"{sdk}/llvm/bin/clang",
            "CMAKE_PREFIX_PATH": f"{sdk}",
            "GPU_TARGETS": ";".join(targets),
        }
    if backend == "vulkan":
        return {"GGML_VULKAN": "ON", "CMAKE_PREFIX_PATH": f"{sdk}"}
    if backend == "metal":
        return {"GGML_METAL": "ON", "GGML_METAL_EMBED_LIBRARY": "ON"}
    return {"GGML_RPC": "ON"} if backend == "rpc" else {}


def _defines(settings: dict[str, str]) -> list[str]:
    return [f"-D{name}={value}" for name, value in settings.items()]
