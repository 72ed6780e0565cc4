"""A GPU that the engine cannot reach: the driver, its libraries, and containers."""

from llamalift.proof.known_errors.known_error import KnownError

NO_GPU = KnownError(
    r"no usable GPU found|not compiled with (support for )?GPU offload",
    "The engine found no usable GPU: it is a CPU-only build, or it cannot see the GPU.",
    "Use a build or image for your GPU, and start a container with --gpus all.",
    "none",
    blames="engine",
)

ERRORS = (
    KnownError(
        r"Driver/library version mismatch",
        "The NVIDIA driver's libraries were upgraded under the running driver.",
        "Reboot the host, and keep apt from upgrading the driver.",
        "none",
        blames="host",
    ),
    KnownError(
        r"system not yet initialized",
        "NVIDIA's fabric manager is missing, or differs from the driver's version.",
        "Install and start the nvidia-fabricmanager that matches the driver, or use another "
        "machine.",
        "none",
        blames="host",
    ),
    KnownError(
        r"CUDA driver version is insufficient",
        "The engine's CUDA is newer than the driver runs, or the driver is missing.",
        "Use the CUDA version that nvidia-smi shows, or an older one; llamalift does unless "
        "engine.path is set. In a container, pass --gpus all.",
        "none",
        blames="engine",
    ),
    KnownError(
        r"unsupported display driver / cuda driver combination|forward compatibility was attempted",
        "cuda-compat libraries hide the driver's own.",
        "Remove the cuda-compat package, or take its folder out of LD_LIBRARY_PATH.",
        "none",
        blames="engine",
    ),
    KnownError(
        r"CUDA driver is a stub library",
        "The toolkit's stub of libcuda was loaded in place of the driver's.",
        "Take the stubs folder out of LD_LIBRARY_PATH, and check that the driver is installed.",
        "none",
        blames="engine",
    ),
    KnownError(
        r"Failed to initialize NVML: Unknown Error",
        "The container lost its GPUs, as `systemctl daemon-reload` can make it.",
        "Start it anew, with a --device option for each /dev/nvidia* beside --gpus all.",
        "none",
        blames="engine",
    ),
    KnownError(
        r"couldn't communicate with the NVIDIA driver|nvml error: driver not loaded",
        "The NVIDIA driver is not loaded.",
        "Reboot the host. If that does not help, reinstall the driver or use another machine.",
        "none",
        blames="host",
    ),
    KnownError(
        r"Unable to open /dev/kfd|/dev/(kfd|dri/renderD\d+)\W.{0,30}Permission denied",
        "The server's user may not open the GPU's device files.",
        "Add it to the groups render and video, and log in again. Give a container --device "
        "/dev/kfd --device /dev/dri.",
        "none",
    ),
    KnownError(
        r"no (CUDA|ROCm)-capable device is detected",
        "The driver shows the engine no GPU.",
        "Check CUDA_VISIBLE_DEVICES (on AMD, HIP_VISIBLE_DEVICES and ROCR_VISIBLE_DEVICES), and "
        "that a container was given its GPUs.",
        "none",
        blames="engine",
    ),
    KnownError(
        r"failed to initialize CUDA: (unknown error|initialization error)",
        "CUDA cannot start, though nvidia-smi may look well. Most often the module nvidia_uvm or "
        "its file /dev/nvidia-uvm is missing, or a suspend broke it.",
        "Run `sudo nvidia-modprobe -u -c 0` on the host, and start any container anew. After a "
        "suspend, run `sudo rmmod nvidia_uvm` first. Failing that, reboot.",
        "none",
        blames="engine",
    ),
    KnownError(
        r"device(\(s\))? is(/are)? busy or unavailable|devices are busy or unavailable",
        "The GPU is in exclusive mode, and another program holds it.",
        "End the program that nvidia-smi lists, or run `sudo nvidia-smi -c DEFAULT`.",
        blames="host",
    ),
    KnownError(
        r"could not select device driver|failed to discover GPU vendor",
        "Docker cannot hand out GPUs: it runs without NVIDIA's Container Toolkit.",
        "Install nvidia-container-toolkit, and restart Docker.",
        blames="engine",
    ),
    KnownError(
        r"unsatisfied condition: cuda>=",
        "The image's CUDA is newer than the driver.",
        "Use an image with an older CUDA, or install: source.",
        blames="engine",
    ),
    KnownError(
        r"permission denied while trying to connect to the [Dd]ocker",
        "This user may not use Docker.",
        "Add it to the group docker, and log in again.",
        blames="engine",
    ),
)

# These only say that the GPU is idle, so any other cause comes first.
IDLE_GPU = (
    KnownError(
        r"failed to initialize (CUDA|ROCm)|ggml_vulkan: No devices found",
        "The engine has a GPU backend, which found no working GPU.",
        "Check the driver, with nvidia-smi, rocminfo or vulkaninfo.",
        "none",
        blames="engine",
    ),
    NO_GPU,
)
