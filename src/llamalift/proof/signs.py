"""Known signs in a failed step's log, each with its cause and remedy."""

import re

# The first match wins, so a cause stands above the failures that follow from it.
_SIGNS = {
    r"No space left on device": "The disk is full. Free some space, or choose a smaller model.",
    r"Conflicting values set for option Signed-By": (
        "apt lists one repository twice with different keys. Remove one of the entries under "
        "/etc/apt/sources.list.d."
    ),
    r"NO_PUBKEY A4B469963BF863CC": (
        "apt lists NVIDIA's repository without its current key. Remove that entry under "
        "/etc/apt/sources.list.d, and the next run adds a working one."
    ),
    r"Driver/library version mismatch": (
        "The NVIDIA driver's libraries were upgraded under the running driver. Reboot the host."
    ),
    r"system not yet initialized": (
        "NVIDIA's fabric manager is missing or differs from the driver's version. Install the "
        "matching one, or use another machine."
    ),
    r"CUDA driver version is insufficient": (
        "The engine was built with a newer CUDA than the driver runs. Use install: source."
    ),
    r"PTX was compiled with an unsupported toolchain|no kernel image is available": (
        "The engine holds no code that this GPU and driver can run. Use install: source."
    ),
    r"unsupported display driver / cuda driver combination": (
        "cuda-compat libraries hide the driver's own. Remove the cuda-compat package."
    ),
    r"Unsupported gpu architecture": (
        "The CUDA toolkit does not know this GPU. Check CMAKE_CUDA_ARCHITECTURES in cmake_args."
    ),
    r"Killed signal terminated program": (
        "The compiler ran out of memory. Free some on the host, or use install: conda."
    ),
    r"Illegal instruction": "The engine was built for another CPU. Use install: source.",
    r"GLIBC(XX)?_[\d.]+' not found": (
        "The engine was built on a newer system than this host. Use install: source or conda."
    ),
    r"cannot open shared object file": (
        "The engine needs a library that the host lacks. Install it, or use install: source."
    ),
    r"cudaMalloc failed: out of memory|failed to allocate \S+ buffer": (
        "The weights and the context exceed the memory. Lower context, set kv_type: q8_0, or "
        "choose a larger GPU."
    ),
    r"unknown model architecture": (
        "The model is newer than the engine. Set a newer engine.version."
    ),
    r"invalid split file|data is not within the file bounds": (
        "The model's files are incomplete at their source. Check the source."
    ),
    r"Failed to connect to \S+:\d+": (
        "No RPC server answers at an address in engine.rpc. Start ggml-rpc-server there."
    ),
    r"invalid argument: -": "llama-server does not know a flag. Check extra_args.",
}


def diagnose(log: str) -> str | None:
    return next((advice for sign, advice in _SIGNS.items() if re.search(sign, log)), None)
