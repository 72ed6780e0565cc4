"""An engine that does not suit the host: its machine code and its libraries."""

from llamalift.proof.known_errors.known_error import KnownError

ERRORS = (
    KnownError(
        r"ROCm error: (invalid device function|no kernel image|device kernel image is invalid)|"
        r"hipErrorNoBinaryForGpu|No compatible code objects found",
        "The engine holds no machine code for this AMD GPU.",
        "Build it with -DGPU_TARGETS set to the gfx name that rocminfo shows, as install: source "
        "does; or use backend: vulkan.",
        blames="engine",
    ),
    KnownError(
        r"PTX was compiled with an unsupported toolchain|no kernel image is available|"
        r"invalid device function|device kernel image is invalid|has no device code compatible",
        "The engine holds no machine code for this GPU, nor PTX that this driver can compile.",
        "Build it for the card's own architecture (CMAKE_CUDA_ARCHITECTURES), as install: source "
        "does.",
        blames="engine",
    ),
    KnownError(
        r"Illegal instruction|\bSIGILL|status=4/ILL|illegal hardware instr|trap invalid opcode|"
        r"exited with code 132",
        "The engine was built for another CPU.",
        "Compile it on this host (install: source).",
        blames="engine",
    ),
    KnownError(
        r"(?i)exec format error|cannot execute binary file",
        "The engine or its image is for another kind of processor.",
        "Use the one for this host's processor, which `uname -m` names, or install: source.",
        blames="engine",
    ),
    KnownError(
        r"GLIBC(XX)?_[\d.]+'? not found",
        "The engine was built on a newer system than this host, with a newer glibc.",
        "Use install: prebuilt, docker, conda or source in place of the release archive.",
        blames="engine",
    ),
    KnownError(
        r"libcuda\.so\.1\W+(cannot open shared object|not found)",
        "The NVIDIA driver's library, libcuda.so.1, is missing, so the host has no working GPU.",
        "Use a machine whose driver is whole. In a container, pass --gpus all.",
        blames="host",
    ),
    KnownError(
        r"libcu(dart|blas|blasLt)\.so\.\d+\W+(cannot open shared object|not found)",
        "The CUDA runtime or cuBLAS is missing; a prebuilt wheel leaves them out.",
        "Install cuda-cudart and libcublas of the engine's CUDA version, then run ldconfig.",
        blames="engine",
    ),
    KnownError(
        r"lib(llama|ggml|mtmd)[\w.-]*\W+cannot open shared object",
        "The engine does not find its own libraries: its program was moved away from them.",
        "Keep the program in the folder of its build or archive, or add that folder to "
        "LD_LIBRARY_PATH. After `cmake --install`, run ldconfig.",
        blames="engine",
    ),
    KnownError(
        r"cannot open shared object file",
        "The engine needs a library that the host lacks.",
        "Install it, or use install: source.",
        blames="engine",
    ),
    KnownError(
        r"symbol lookup error|undefined symbol: \w*(ggml|llama|mtmd)|incompatible API version",
        "The engine loads libraries of another build of llama.cpp.",
        "Take the other build's folder out of LD_LIBRARY_PATH, or remove its libllama and libggml "
        "from /usr/local/lib.",
        blames="engine",
    ),
    KnownError(
        r"no backends are loaded|no CPU backend found|failed to initialize CPU backend",
        "The engine did not find its backends, the libggml-cpu and other libraries.",
        "Keep the libraries of its archive or build in the program's own folder.",
        blames="engine",
    ),
    KnownError(
        r"rocBLAS error: (Cannot read|Could not (initialize Tensile|load))",
        "This ROCm has no kernels for the GPU.",
        "Use a newer ROCm, set HSA_OVERRIDE_GFX_VERSION to a like card's, or use backend: vulkan.",
        blames="engine",
    ),
    KnownError(
        r"does not support 16-bit storage|Shared memory size too small|No suitable queue family|"
        r"(pipeline|shader module) creation failed|ErrorIncompatibleDriver",
        "The Vulkan driver lacks a feature that llama.cpp needs.",
        "Update the GPU's Vulkan driver, or use backend: cuda or rocm.",
        blames="engine",
    ),
    KnownError(
        r"HTTPS is not supported|built without SSL support|OPENSSL_SUPPORT is not defined|"
        r"built without (libcurl|CURL)",
        "The engine was built without TLS, so it can neither download from nor serve HTTPS.",
        "Download the model yourself and pass it with -m, or install libssl-dev and build again "
        "with -DLLAMA_OPENSSL=ON.",
    ),
    KnownError(
        r"llamalift: \[Errno \d+\] (?P<why>.+)",
        "The engine's program cannot be run: {}.",
        "Check engine.path if the stack sets it, and run `llamalift up`, which installs the "
        "engine anew otherwise.",
        blames="engine",
    ),
)
