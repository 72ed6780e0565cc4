"""The verdict on a log alone. These are written in each era's form; stories run the real thing."""

import json
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llamalift.proof.diagnose import diagnose_log
from llamalift.proof.log import read_log

MAY_2023 = """\
llama_model_load_internal: n_layer    = 40
llama_model_load_internal: mem required  = 2165.28 MB (+ 1608.00 MB per state)
llama_model_load_internal: [cublas] offloading 40 layers to GPU
llama_model_load_internal: [cublas] total VRAM used: 7660 MB
llama_init_from_file: kv self size  =  400.00 MB
"""
JULY_2023 = """\
llama_model_load_internal: mem required  = 1979.59 MB (+ 1608.00 MB per state)
llama_model_load_internal: offloading 40 repeating layers to GPU
llama_model_load_internal: offloading v cache to GPU
llama_model_load_internal: offloading k cache to GPU
llama_model_load_internal: offloaded 43/43 layers to GPU
llama_model_load_internal: total VRAM used: 9493 MB
llama_new_context_with_model: kv self size  = 1600.00 MB
"""
METAL_2023 = """\
llm_load_tensors: mem required  = 3647.96 MB (+  256.00 MB per state)
llama_new_context_with_model: kv self size  =  256.00 MB
ggml_metal_add_buffer: allocated 'data            ' buffer, size =  3648.58 MB
"""
DECEMBER_2023 = """\
llm_load_tensors: system memory used  =   70.42 MiB
llm_load_tensors: VRAM used           = 3820.93 MiB
llm_load_tensors: offloaded 33/33 layers to GPU
llama_kv_cache_init: VRAM kv self = 256.00 MB
llama_new_context_with_model: KV self size  =  256.00 MiB, K (f16):  128.00 MiB
"""
EARLY_2024 = """\
llm_load_print_meta: n_vocab          = 32000
llm_load_print_meta: n_embd           = 4096
llm_load_tensors: offloaded 33/33 layers to GPU
llm_load_tensors:        CPU buffer size =    70.31 MiB
llm_load_tensors: AMD Radeon RX 6800 buffer size =  4095.05 MiB
llama_kv_cache_init: AMD Radeon RX 6800 KV buffer size =    64.00 MiB
llama_new_context_with_model: Vulkan_Host input buffer size =   900.01 MiB
"""
NOW = """\
build: 11312 (0c1e57098) with GNU 12.2.0 for Linux x86_64
llama_model_loader: loaded meta data with 37 key-value pairs and 459 tensors from /m/a.gguf (version
llama_model_loader: - type  f32:  289 tensors
llama_model_loader: - type q8_0:   98 tensors
llama_model_loader: - type mxfp4:   72 tensors
print_info: arch                  = gpt-oss
print_info: n_embd                = 2880
print_info: n_vocab               = 201088
load_tensors: offloaded 25/25 layers to GPU
load_tensors:   CPU_Mapped model buffer size =   586.82 MiB
load_tensors:        CUDA0 model buffer size = 10949.38 MiB
llama_kv_cache:      CUDA0 KV buffer size =   192.00 MiB
sched_reserve:      CUDA0 compute buffer size =   398.38 MiB
srv  llama_server: listening on http://127.0.0.1:8080
"""
ON_CPU = NOW.replace("CUDA0", "CPU")
NO_DIMENSIONS = NOW.replace("n_vocab", "x")
DRAFT = NOW.partition("\n")[2].replace("a.gguf", "b.gguf")
CRASH = "build: 1 (a)\nllama_model_load: error loading model: unable to allocate CUDA0 buffer\n"


def each_line(log, form):
    return "".join(form(line) + "\n" for line in log.splitlines())


def child(port, log):
    return each_line(log, lambda line: f"[{port}] {line}")


LOGS = [
    ("partial", MAY_2023),
    ("none", MAY_2023.replace("offloading 40", "offloading 0").replace("7660", "0")),
    ("full", JULY_2023),
    ("partial", JULY_2023.replace("43/43", "41/43")),
    ("none", JULY_2023.replace("43/43", "0/43")),
    ("full", METAL_2023),
    ("none", METAL_2023.rpartition("ggml")[0]),
    ("full", DECEMBER_2023),
    ("partial", DECEMBER_2023.replace("VRAM kv self", "x")),
    ("full", EARLY_2024),
    ("full", NOW),
    ("full", NOW.replace(".", ",")),
    ("full", NOW.replace("CUDA0 model", "Metal_Mapped model").replace("CUDA0", "Metal")),
    ("full", NOW.replace("KV buffer", "x")),
    ("full", "ggml_cuda_host_malloc: failed to allocate 900.00 MiB of pinned memory\n" + NOW),
    ("full", NOW + "srv  log_server_r: request: GET /props 127.0.0.1 401\n"),
    ("partial", NOW.replace("586.82", "991.10")),
    ("partial", NOW.replace("CPU_Mapped", "CUDA_Host").replace("586.82", "10300.00")),
    ("partial", NOW.replace("25/25", "20/25")),
    ("partial", NOW.replace("CUDA0 KV", "CPU KV")),
    ("partial", NO_DIMENSIONS.replace("586.82", "10949.33").replace("10949.38", "1242.01")),
    ("partial", NO_DIMENSIONS.replace("586.82", "991.10") + "sched_reserve: graph splits = 50"),
    ("partial", NO_DIMENSIONS.replace("586.82", "5000.00")),
    ("partial", NOW.replace("gpt-oss", "gemma4") + "sched_reserve: graph: nodes = 9, splits = 62"),
    ("partial", NOW + "clip_ctx: CLIP using CPU backend"),
    ("partial", NOW + "mtmd_backends: using CPU backend"),
    ("full", NOW + "mtmd_backends: using CUDA0 backend"),
    ("none", DECEMBER_2023.replace("3820.93", "0.00")),
    ("none", "Vulkan0: llvmpipe (LLVM 15) | uma: 0\n" + DRAFT.replace("CUDA0", "Vulkan0")),
    ("failed", NOW.partition("srv")[0] + "Illegal instruction (core dumped)"),
    ("full", CRASH + DRAFT.partition("srv")[0]),
    ("full", child(4711, ON_CPU) + child(4790, NOW)),
    ("full", NO_DIMENSIONS),
    ("full", NOW.replace("gpt-oss", "gemma3n").replace("586.82", "2400.00")),
    ("none", ON_CPU),
    ("none", NOW.replace("CUDA0", "Vulkan0") + "ggml_vulkan: 0 = llvmpipe (LLVM 15.0.6) | uma: 0"),
    ("none", "warning: no usable GPU found, --gpu-layers option will be ignored\nmodel loaded\n"),
    ("full", NOW + DRAFT),
    ("partial", NOW + DRAFT.replace("CUDA0", "CPU")),
    ("full", ON_CPU + NOW),
    ("none", NOW + ON_CPU),
    ("full", CRASH + NOW),
    ("failed", NOW + CRASH),
    ("failed", NOW + "ggml-cuda.cu:97: CUDA error: unspecified launch failure\n"),
    ("full", "srv  llama_server: listening on x\n" + child(50001, NOW) + child(50002, NOW)),
    ("partial", child(50001, NOW) + child(50002, ON_CPU)),
    ("failed", child(50001, NOW) + child(50002, CRASH)),
    ("unknown", "load_tensors: offloaded 25/25 layers to GPU\n"),
    ("unknown", NOW.partition("llama_kv_cache")[0]),
    ("unknown", "srv  llama_server: model loaded\n"),
    ("unknown", ""),
]
PREFIXES = {
    "none": lambda line: line,
    "elapsed": lambda line: f"0.00.910.812 I {line}",
    "journal": lambda line: f"Dec 25 10:00:01 gpu llama-server[48123]: {line}",
    "docker": lambda line: f"2026-12-25T10:00:01.123456789Z {line}\r",
    "compose": lambda line: f"\x1b[36mllama-1  | \x1b[0m{line}",
    "json": lambda line: json.dumps({"log": f"{line}\n", "stream": "stderr"}),
    "pasted": lambda line: "> " + " ".join(line.split()),
}


@pytest.mark.parametrize("prefix", PREFIXES)
def test_every_era_reads_the_same_behind_any_prefix(prefix):
    found = [diagnose_log(each_line(log, PREFIXES[prefix])) for _, log in LOGS]
    assert list(enumerate(each.verdict for each in found)) == list(enumerate(v for v, _ in LOGS))
    assert all(bool(each.cause) == bool(each.remedy) == (each.verdict != "full") for each in found)


@pytest.mark.parametrize(
    ("line", "verdict", "words"),
    [
        ("E: Could not get lock /var/lib/dpkg/lock-frontend", "failed", "Never delete"),
        ("E: Conflicting values set for option Signed-By regarding", "failed", "twice"),
        ("public key is not available: NO_PUBKEY A4B469963BF863CC", "failed", "retired key"),
        ("Which services should be restarted?", "failed", "NEEDRESTART_SUSPEND"),
        ("Failed to initialize NVML: Driver/library version mismatch", "none", "Reboot"),
        ("failed to initialize CUDA: system not yet initialized", "none", "fabric manager"),
        ("failed to initialize CUDA: CUDA driver version is insufficient", "none", "newer than"),
        ("the provided PTX was compiled with an unsupported toolchain.", "failed", "architecture"),
        ("system has unsupported display driver / cuda driver combination", "none", "cuda-compat"),
        ("ggml-cuda.cu:102:10: fatal error: nvml.h: No such file", "failed", "cuda-nvml-dev"),
        ("No CMAKE_CUDA_COMPILER could be found.", "failed", "CUDACXX"),
        ("nvcc fatal   : Unsupported gpu architecture 'compute_120'", "failed", "12.8"),
        ("error: parameter packs not expanded with '...':", "failed", "nvcc 11.5"),
        ("c++: fatal error: Killed signal terminated program cc1plus", "failed", "RAM"),
        ("Illegal instruction (core dumped)", "failed", "another CPU"),
        ("libc.so.6: version `GLIBC_2.38' not found (required by", "failed", "newer system"),
        ("libcudart.so.12: cannot open shared object file: No such", "failed", "ldconfig"),
        ("Building wheel for llama-cpp-python (pyproject.toml) ... done", "unknown", "only-binary"),
        ("Using cached llama_cpp_python-0.3.36-py3-none-linux_x86_64.whl", "unknown", "no-cache"),
        ("curl: (22) The requested URL returned error: 401", "failed", "gated"),
        ("403 Client Error: Forbidden for url", "failed", "HF_TOKEN"),
        ("HTTP request sent, awaiting response... 429 Too Many Requests", "failed", "rate limit"),
        ("error loading model: invalid split file name: m.gguf", "failed", "all parts"),
        ("tensor 'output.weight' data is not within the file bounds", "failed", "SHA-256"),
        ("error loading model: unknown model architecture: 'x'", "failed", "newer than the engine"),
        ("on device 0: cudaMalloc failed: out of memory", "failed", "Lower context"),
        ("Liveness probe failed: connection refused", "failed", "step of its own"),
        ("@ WARNING: REMOTE HOST IDENTIFICATION HAS CHANGED! @", "failed", "old address"),
        ('could not select device driver "" with capabilities: [[gpu]]', "failed", "Toolkit"),
    ],
)
def test_each_known_sign_gets_its_cause_and_remedy(line, verdict, words):
    found = diagnose_log(f"some line\n{line}\n")
    assert found.verdict == verdict
    assert words in f"{found.cause} {found.remedy}"


def test_a_file_that_is_its_own_draft_is_two_loads():
    load = NOW.partition("\n")[2].partition("srv")[0]
    log = f"{load}srv load_model: loading draft model '/m/a.gguf'\n{load}"
    assert [each.is_draft for each in read_log(log)[0].loads] == [False, True]


def test_a_crash_on_the_way_out_is_no_failure():
    crash = "terminate called without an active exception\n"
    told = "Received second interrupt, terminating immediately.\n"
    assert diagnose_log(JULY_2023 + crash).verdict == "failed"
    assert diagnose_log(JULY_2023 + told + crash).verdict == "full"


def test_the_cause_of_a_fall_back_to_the_cpu_is_the_first_one():
    warnings = "ggml_cuda_init: failed to initialize CUDA: system not yet initialized\n"
    found = diagnose_log(f"{NOW}{warnings}warning: no usable GPU found\n{ON_CPU}")
    assert (found.verdict, "fabric manager" in found.cause) == ("none", True)


@pytest.mark.parametrize(
    ("warning", "ending", "words"),
    [
        ("warning: no usable GPU found", "error: invalid argument: #", "neither a flag"),
        ("warning: no usable GPU found", "srv start: couldn't bind HTTP server", "couldn't bind"),
        ("warning: no usable GPU found", "Segmentation fault", "Segmentation fault"),
        ("CUDA driver version is insufficient", "error: invalid argument: --x", "know a flag"),
        ("CUDA driver version is insufficient", "error loading model: invalid magic", "cut short"),
        ("CUDA driver version is insufficient", "invalid device: CUDA0", "newer than the driver"),
    ],
)
def test_a_missing_gpu_is_blamed_only_for_what_follows_from_it(warning, ending, words):
    assert words in diagnose_log(f"{warning}\n{ending}\n").cause


RPC = NOW.replace("       CUDA0", "RPC0[127.0.0.1:50052]")
NARROWED = {
    "cut": lambda line, width: line[:width],
    "cut by a pager": lambda line, width: line if len(line) <= width else f"{line[: width - 1]}>",
    "folded": lambda line, width: "\n".join(
        line[start : start + width] for start in range(0, len(line), width)
    ),
    "wrapped": textwrap.fill,
}


@pytest.mark.hosts
@pytest.mark.parametrize("way", NARROWED)
def test_a_narrow_window_never_gives_a_wrong_verdict(way):
    placed = [(verdict, log) for verdict, log in LOGS[:20] if verdict != "failed"]
    placed += [("partial", NOW + DRAFT.replace("CUDA0", "CPU")), ("full", CRASH + DRAFT)]
    wrong = []
    for verdict, log in [("full", RPC), ("partial", RPC.replace("586.82", "991.10")), *placed]:
        timed = each_line(log, PREFIXES["elapsed"])
        for width in range(40, 105):
            narrowed = each_line(timed, lambda line, width=width: NARROWED[way](line, width))
            if diagnose_log(narrowed).verdict not in (verdict, "unknown"):
                wrong.append((width, narrowed))
    assert wrong == []


@pytest.mark.parametrize(
    "saved",
    [
        NOW.replace("  ", "&nbsp;&nbsp;").replace("; C", ";C"),
        NOW.replace("   CPU", "\x1b[3CCPU").replace("\n", "\x1b[K\r\n"),
        each_line(NOW, lambda line: f"{line}\n{line}"),
        NOW.partition("load_tensors:        CUDA0")[0],
    ],
    ids=["a web page's source", "a terminal's recording", "each line twice", "its first lines"],
)
def test_a_log_saved_in_another_way_is_not_misread(saved):
    assert diagnose_log(saved).verdict in ("full", "unknown")


def test_a_logs_last_lines_do_not_prove_a_full_offload():
    assert diagnose_log(NOW.partition("586.82 MiB")[2]).verdict == "unknown"


LINES = sorted({line for _, log in LOGS for line in log.splitlines()})


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(LINES) | st.text(max_size=60), max_size=30), st.integers(0, 90))
def test_any_mix_of_cut_lines_gets_a_verdict_and_full_takes_a_gpu(lines, width):
    log = "\n".join(line[: width or None] for line in lines)
    found = diagnose_log(log)
    assert bool(found.remedy) == (found.verdict != "full")
    if found.verdict == "full":
        assert any(word in log for word in ("CUDA0", "Vulkan0", "Radeon", "etal", "to GPU"))
