"""The ways in which a server ends, for a log that names no cause behind them."""

from llamalift.proof.known_errors.known_error import KnownError

ERRORS = (
    KnownError(
        r"llamalift: refused to serve: (?P<why>.+)",
        "llamalift ended it, so that it does not serve from the CPU: {}.",
        "Check the GPU with nvidia-smi or rocminfo, and reboot the host if it is missing. The "
        "server is started again until it is on the GPU.",
    ),
    KnownError(
        r"invalid device(:|$)|Invalid device index",
        "The engine does not see the device that it was told to use.",
        "If --list-devices does not show the GPU, check the build and the driver.",
    ),
    KnownError(
        r"HW Exception by GPU|GPU reset begin|launch timed out|Xid \(\S+\): (8|109)\b",
        "The GPU hung, and its driver gave the work up.",
        "Start it again with a smaller batch (-ub 256), and update the driver and its firmware. "
        "If other programs hang it too, take another machine.",
    ),
    KnownError(
        r"DeviceLost|DEVICE_LOST|device lost on",
        "Vulkan lost the GPU: its driver reset it, most often since one batch took too long.",
        "Start it again with a smaller batch (-ub 256), and update the driver. If it happens "
        "under light work too, take another machine.",
    ),
    KnownError(
        r"backend is in error state",
        "Metal gave the GPU's work up, most often for lack of memory, and takes no more.",
        "Start it again with a lower context, or a smaller quantisation.",
    ),
    KnownError(
        r"illegal memory access|misaligned address|illegal instruction was|device-side assert|"
        r"Memory access fault by GPU|APERTURE_VIOLATION|amdgpu.{0,99}[Pp]rocess llama|"
        r"Xid \(\S+\): \d+, pid",
        "It crashed on the GPU with an illegal memory access or instruction. That is most often a "
        "bug in one of llama.cpp's kernels.",
        "Use a newer llama.cpp (engine.version), or try -fa off with kv_type: f16. If dmesg shows "
        "ECC errors, take another machine.",
    ),
    KnownError(
        r"(CUDA|ROCm) error: (unspecified launch failure|unknown error)",
        "Work on the GPU broke off without a reason: the GPU was lost or reset, or a kernel has a "
        "bug.",
        "If nvidia-smi or rocminfo fails, or dmesg says that the GPU fell off the bus, take "
        "another machine. If not, use a newer llama.cpp (engine.version).",
    ),
    KnownError(
        r"(?P<error>((CUDA|ROCm|MUSA) error( \d+ at \S+)?:|rocBLAS error|HSA_STATUS_ERROR).*)",
        "The GPU's runtime refused its work: {}.",
        "Use an engine that was built for this GPU and this driver (install: source), and a newer "
        "llama.cpp (engine.version).",
    ),
    KnownError(
        r"(?P<check>GGML_ASSERT.*)|(?P<place>[\w-]+\.(cpp|cuh?|[chm]):\d+: .+)",
        "llama.cpp aborted at one of its own checks: {}.",
        "Start it again, and use a newer llama.cpp (engine.version). If that does not help, "
        "report this log to llama.cpp.",
    ),
    KnownError(
        r"what\(\): (?P<what>.+)|uncaught exception of type (?P<type>.+)",
        "llama.cpp aborted on an exception that nothing caught: {}.",
        "Start it again, and use a newer llama.cpp (engine.version). If that does not help, "
        "report this log to llama.cpp.",
    ),
    KnownError(
        r"(?i)Bus error|status=7/BUS|exited with code 135",
        "It got a bus error: the model's file was changed or cut off while it was in use, or its "
        "disk went away.",
        "Keep the file on a local disk, replace it only by renaming, and start the server again.",
    ),
    KnownError(
        r"(?i)Segmentation fault|segfault|general protection|status=11/SEGV|(code\W+|"
        r"Exited \()139\b",
        "It crashed with a Segmentation fault, which is a bug in llama.cpp or in the GPU's driver.",
        "Start it again, and use a newer llama.cpp (engine.version). If that does not help, "
        "report this log to llama.cpp.",
    ),
    KnownError(
        r"Watchdog timeout|result 'watchdog'",
        "systemd's watchdog ended it. llama-server does not report to one.",
        "Remove WatchdogSec from its unit.",
    ),
    KnownError(
        r"ggml_abort|ggml_print_backtrace|terminate called|\b[Aa]bort(ed)?\b|ABRT|dumped|"
        r"double free|free\(\): invalid|stack smashing|Floating point exception|(code\W+|"
        r"Exited \()134\b",
        "llama.cpp aborted, and the log lacks the line that says why.",
        "Start it again, and use a newer llama.cpp (engine.version). If that does not help, "
        "report this log to llama.cpp.",
    ),
    KnownError(
        r"\b[Kk]illed\b|status=9/KILL|([Cc]ode\W+|Exited \()137\b",
        "It was killed (SIGKILL). Unless somebody did that, the kernel did, for lack of the "
        "host's RAM.",
        'Look for "Out of memory" in `sudo dmesg`. If it is there, lower --cache-ram and '
        "--ctx-checkpoints, or use a machine with more RAM.",
    ),
    KnownError(
        r"(?P<error>error loading model: .+)",
        "llama.cpp refused the model's file: {}.",
        "Check the file's size and SHA-256, and use a newer llama.cpp (engine.version). Failing "
        "that, use another publisher's file.",
    ),
    KnownError(
        r"(?i)failed to (create.(llama_)?context|initialize the context)",
        "The model loaded, and no context could be made for it.",
        "Lower context (-c), set kv_type: f16, and remove the other flags one by one.",
    ),
    KnownError(
        r"(?i)(failed|unable) to load model|model loading error",
        "The model did not load, and the log lacks the lines that say why.",
        "Check the model's path, and save the whole log of a start with -lv 4 (for the bindings, "
        "verbose=True).",
    ),
    KnownError(
        r"instance name=.* exited with status",
        "It ended without a word. A router gives status 1 for any signal, such as the kernel's "
        "kill for lack of the host's RAM.",
        'Look for "Out of memory" in `sudo dmesg`. If it is there, lower --cache-ram or '
        "--models-max, or use a machine with more RAM.",
    ),
)
