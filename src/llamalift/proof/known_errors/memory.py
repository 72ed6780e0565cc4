"""Running out of memory: the host's RAM, or the GPU's own."""

from llamalift.proof.known_errors.known_error import KnownError

# A failure to pin memory is only a warning.
_ON_GPU = (
    r"(cudaMalloc|hipMalloc) failed: out of memory|^(?!.*pinned).*OutOfDeviceMemory|"
    r"Device memory allocation of size \d+ failed|ggml_metal\w+: error: failed to allocate|"
    r"(failed|unable) to allocate (CUDA|ROCm|Vulkan|SYCL|MTL|Metal|RPC)\S* buffer"
)

ERRORS = (
    KnownError(
        r"Killed signal terminated program|FAILED: \[code=137\]|\] (Error 137|Killed)$|"
        r"died due to signal 9|^Killed\n(.*\n){0,20}(ninja: build stopped|g?make)",
        "The compiler was killed for lack of RAM: too many jobs ran at once.",
        "Allow 1.5 GiB of RAM for each job (-j), or use a prebuilt engine (install: prebuilt or "
        "wheel).",
    ),
    KnownError(
        r"OOMKilled(?!\W+false)|container oom |Memory cgroup out of memory|CONSTRAINT_MEMCG|"
        r"oom[-_]kill event",
        "The kernel killed it for using more RAM than its container, unit or job may. That is the "
        "host's memory, and not the GPU's.",
        "Raise that limit (docker --memory, MemoryMax, Slurm's --mem), or lower --cache-ram and "
        "--ctx-checkpoints, whose caches grow in RAM as it serves.",
    ),
    KnownError(
        r"OOM killer|oom-kill|Out of memory: Kill|systemd-oomd killed|sending SIGKILL to process",
        "The host ran out of RAM, and it was killed for that. Its prompt cache and context "
        "checkpoints grow in RAM as it serves.",
        "Lower --cache-ram (8192 MiB unless set) and --ctx-checkpoints (32 for each slot), or use "
        "a machine with more RAM.",
    ),
    KnownError(
        r"(failed|unable) to allocate (CPU\w*|AMX|\w+_Host) buffer|std::bad_alloc|\bMemoryError|"
        r"cpu_buffer_type_alloc_buffer: failed|ggml_\w*alloc: (insufficient memory|"
        r"failed to allocate \d[\d.]* MB)|mmap failed: Cannot allocate|"
        r"^(?!.*pinned).*OutOfHostMemory|mem_buffer != NULL|-byte staging buffer|"
        r"failed to reserve initial output buffer",
        "The host is out of RAM.",
        "Lower context, choose a smaller quantisation, put more layers on the GPU, or use a "
        "machine with more RAM.",
    ),
    KnownError(
        r"failed to allocate buffer for (kv|rs) cache|failed for self-attention cache",
        "The GPU is out of memory: the weights fit, and the KV cache does not.",
        "Lower context (-c) or parallel (-np), or set kv_type: q8_0 (-ctk q8_0 -ctv q8_0).",
        also=_ON_GPU,
    ),
    KnownError(
        r"failed to allocate compute|failed to reserve graph|failed to allocate graph",
        "The GPU is out of memory: the weights and the KV cache leave no room to compute in.",
        "Lower context (-c) or the batch (-ub 256), and leave flash attention on.",
        also=_ON_GPU,
    ),
    KnownError(
        r"failed to load (multimodal|draft) model",
        "The GPU is out of memory: the model fits, and its projector or draft does not.",
        "Lower context (-c), or do without the projector or the draft.",
        also=_ON_GPU,
    ),
    KnownError(
        r"(CUDA|ROCm) error( \d+ at \S+)?: (out of memory|the resource allocation failed)|"
        r"(CUDA|ROCm) error: the library was not initialized|CUBLAS_STATUS_NOT_INITIALIZED|"
        r"CUBLAS_STATUS_ALLOC_FAILED|CallbackErrorOutOfMemory",
        "The GPU is out of memory for the work itself, which takes some beyond what the load "
        "reserves.",
        "Lower context (-c) or the batch (-ub 256), and end any other program that uses the GPU.",
    ),
    KnownError(
        _ON_GPU,
        "The GPU is out of memory: the weights and the context do not fit.",
        "Lower context, set kv_type: q8_0, or choose a smaller quantisation or a larger GPU.",
    ),
    KnownError(
        r"(failed|unable) to allocate (\S+ (\w+ )*buffer|buffer (for|of)|compute)|"
        r"failed to create ggml context",
        "The model and its context do not fit in memory. The log does not say whether in the "
        "GPU's or in the host's RAM.",
        "Lower context, set kv_type: q8_0, or choose a smaller quantisation. `llamalift fit` "
        "shows what it needs.",
    ),
)
