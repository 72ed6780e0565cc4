"""Preparing a host: compiling, apt, pip and SSH."""

from llamalift.proof.known_errors.known_error import KnownError

ERRORS = (
    KnownError(
        r"No CMAKE_CUDA_COMPILER could be found",
        "CMake did not find nvcc, which is not on a non-login shell's PATH.",
        "Set CUDACXX to its whole path, such as /usr/local/cuda-12.8/bin/nvcc.",
    ),
    KnownError(
        r"cannot execute .cc1plus|error trying to exec .cc1plus",
        "nvcc called gcc, which is of another version than g++ and so cannot compile C++.",
        "Set CMAKE_CUDA_HOST_COMPILER to the path of c++, as install: source does.",
    ),
    KnownError(
        r"nvml\.h: No such file",
        "Newer builds of llama.cpp include nvml.h, which this CUDA toolkit lacks.",
        "Install cuda-nvml-dev of the toolkit's version, such as cuda-nvml-dev-12-8.",
    ),
    KnownError(
        r"native\W+but no (NVIDIA )?GPU was detected|"
        r"Unsupported gpu architecture 'compute_(native)?'",
        "CMake was to find the GPU's architecture, and is too old for that or sees no GPU.",
        "Name it, as in -DCMAKE_CUDA_ARCHITECTURES=89-real; `nvidia-smi --query-gpu=compute_cap "
        "--format=csv` shows it.",
    ),
    KnownError(
        r"Unsupported gpu architecture",
        "The CUDA toolkit does not know this GPU; a Blackwell card needs 12.8 or newer.",
        "Use a newer toolkit, and check CMAKE_CUDA_ARCHITECTURES in cmake_args.",
    ),
    KnownError(
        r"parameter packs not expanded",
        "Ubuntu's own nvcc 11.5 was used, which cannot compile with this GCC.",
        "Set CUDACXX to the whole path of NVIDIA's nvcc, under /usr/local.",
    ),
    KnownError(
        r"Could not find nvcc|CUDA Toolkit not found",
        "CMake found no CUDA toolkit.",
        "Install the toolkit, and set CUDACXX to the whole path of its nvcc.",
    ),
    KnownError(
        r"unsupported GNU version",
        "GCC is newer than this CUDA toolkit takes.",
        "Use a newer toolkit, or set CMAKE_CUDA_HOST_COMPILER to an older g++.",
    ),
    KnownError(
        r"exception specification is incompatible with that of previous function",
        "This CUDA toolkit's math headers clash with the system's newer glibc.",
        "Use a newer toolkit, or install: prebuilt or docker.",
    ),
    KnownError(
        r"libcuda\.so\.1, needed by .* not found",
        "The linker lacks the driver's library, as it does in a container that is being built.",
        "Pass -DCMAKE_EXE_LINKER_FLAGS=-Wl,--allow-shlib-undefined.",
    ),
    KnownError(
        r"No CMAKE_(C|CXX)_COMPILER could be found|CMAKE_(C|CXX)_COMPILER not set",
        "The host has no C or C++ compiler.",
        "Install build-essential.",
    ),
    KnownError(
        r"CMake (?P<version>[\d.]+) or higher is required",
        "The build needs CMake {} or newer.",
        "Install a newer one, such as with `pip install cmake`.",
    ),
    KnownError(
        r"Could NOT find CURL",
        "This build of llama.cpp wants libcurl's headers.",
        "Install libcurl4-openssl-dev, or pass -DLLAMA_CURL=OFF.",
    ),
    KnownError(
        r"Could NOT find Vulkan",
        "The Vulkan backend needs Vulkan's headers and its shader compiler.",
        "Install libvulkan-dev and glslc.",
    ),
    KnownError(
        r"LLAMA_CUBLAS is deprecated|The Makefile build is deprecated|Build system changed",
        "These build commands are those of an older llama.cpp.",
        "Build with `cmake -B build -DGGML_CUDA=ON` and `cmake --build build`.",
    ),
    KnownError(
        r"error: externally-managed-environment",
        "pip may not install into the system's Python.",
        "Make a virtual environment with `python3 -m venv`, and use its pip.",
    ),
    KnownError(
        r"dpkg was interrupted",
        "An earlier installation was cut off.",
        "Run `sudo dpkg --configure -a`.",
    ),
    KnownError(
        r"Conflicting values set for option Signed-By",
        "apt lists one repository twice, with different keys.",
        "Remove one of the two entries under /etc/apt/sources.list.d.",
    ),
    KnownError(
        r"NO_PUBKEY A4B469963BF863CC",
        "apt lists NVIDIA's repository with a retired key.",
        "Replace that entry with the one from cuda-keyring, as the step keyring does.",
    ),
    KnownError(
        r"Could not get lock /var/|Unable to acquire the dpkg frontend lock .*is another process",
        "Another program holds apt's lock, usually cloud-init or the automatic upgrades.",
        "Wait for it to finish. Never delete the lock.",
    ),
    KnownError(
        r"Which services should be restarted|Daemons using outdated libraries",
        "apt waits for an answer to needrestart's question.",
        "Set NEEDRESTART_SUSPEND=1 and DEBIAN_FRONTEND=noninteractive after the word sudo.",
    ),
    KnownError(
        r"REMOTE HOST IDENTIFICATION HAS CHANGED",
        "The host's SSH key has changed, as when a new machine gets an old address.",
        "If you know that it is a new machine, remove the old key with ssh-keygen -R ADDRESS.",
    ),
)

# pip ends well, so this explains an idle GPU and proves none.
CPU_WHEEL = KnownError(
    r"(?i)Building wheel for llama.cpp.python|Using cached llama_cpp_python\S+linux_\w+\.whl",
    "pip compiled llama-cpp-python, or reused an earlier build; unless told, that is for the CPU.",
    "Install a CUDA wheel with --only-binary, or set CMAKE_ARGS=-DGGML_CUDA=on and pass "
    "--no-cache-dir --force-reinstall.",
    "none",
)
