"""Logs in the form that CUDA builds print. The RPC form is tested on real runs."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llamalift.proof import log as reader
from llamalift.proof.verdict import MIB, ExpectedPlacement, judge, memory_problem

FULL = """\
load_tensors: offloaded 37/37 layers to GPU
load_tensors:   CPU_Mapped model buffer size =   333.84 MiB
load_tensors:        CUDA0 model buffer size =  4455.34 MiB
llama_context: n_ctx_seq             = 8192
llama_context:  CUDA_Host  output buffer size =     2.32 MiB
llama_kv_cache:      CUDA0 KV buffer size =  1152.00 MiB
sched_reserve:      CUDA0 compute buffer size =   304.75 MiB
sched_reserve:  CUDA_Host compute buffer size =    32.01 MiB
srv    load_model: initializing, n_slots = 4, n_ctx_slot = 8192, kv_unified = 'true'
"""
REHEARSAL = """\
load_tensors:          CPU model buffer size =     0.00 MiB
load_tensors:        CUDA0 model buffer size =     0.00 MiB
llama_kv_cache:        CPU KV buffer size =     0.00 MiB
"""
WEIGHTS = "CUDA0 model buffer size =  4455.34 MiB"
EXPECTED = ExpectedPlacement(on_gpu=True, gpu_bytes=int(4455.34 * MIB), context=8192)


def read_log(text):
    return reader.read_log(text)[-1]


def prefixed(prefix):
    return "".join(prefix + line for line in FULL.splitlines(keepends=True))


@pytest.mark.parametrize(
    "log",
    [
        FULL,
        prefixed("0.00.910.812 I "),
        prefixed("Dec 25 10:00:01 gpu llama-server[812]: "),
        prefixed("[50123] "),
        FULL.replace("\n", "\r\n"),
        FULL.replace(" model buffer", " buffer").replace("CPU_Mapped", "CPU"),
        REHEARSAL + FULL,
        FULL + FULL.replace("CUDA0", "CPU"),
        FULL.replace("CUDA0 model", "MTL0_Mapped model").replace("CUDA0", "MTL0"),
        FULL.replace(
            WEIGHTS, WEIGHTS.replace("4455", "2000") + "\nCUDA1 model buffer size = 2455 MiB"
        ),
        FULL + "llama_memory_recurrent:      CUDA0 RS buffer size =    50.25 MiB\n",
        f"model has unused tensor blk.36.x (size = {400 * MIB} bytes)\n"
        + FULL.replace("4455", "4055"),
    ],
)
def test_a_full_offload_passes(log):
    assert judge(read_log(log), EXPECTED) == judge(read_log(FULL), EXPECTED)
    assert judge(read_log(log), EXPECTED).verdict == "full"
    assert judge(read_log(log), EXPECTED).problem is None


@pytest.mark.parametrize(
    ("log", "verdict", "problem"),
    [
        (FULL.replace("4455.34", "4340.10"), "partial", "Only 4,340.10 of 4,455.34 MiB"),
        (FULL.replace("CUDA0 model", "CUDA_Host model"), "none", "system memory"),
        (FULL.replace("CUDA0", "CPU"), "none", "the CPU would do the work"),
        (FULL.replace("CUDA0 KV", "CPU KV"), "partial", "KV cache is in system memory"),
        (FULL.replace("n_ctx_slot = 8192", "n_ctx_slot = 2048"), "full", "2,048 tokens"),
    ],
)
def test_all_layers_offloaded_proves_nothing(log, verdict, problem):
    assert "offloaded 37/37" in log
    judgement = judge(read_log(log), EXPECTED)
    assert judgement.verdict == verdict
    assert problem in judgement.problem


def test_a_log_at_the_default_verbosity_proves_nothing():
    judgement = judge(read_log("srv  llama_server: model loaded\n"), EXPECTED)
    assert judgement.verdict == "unknown"
    assert judgement.problem


def test_running_out_of_memory_is_a_failure():
    log = (
        "ggml_backend_cuda_buffer_type_alloc_buffer: allocating 40000.00 MiB on device 0: "
        "cudaMalloc failed: out of memory\nllama_model_load: error loading model: no buffer\n"
    )
    assert judge(read_log(log), EXPECTED).verdict == "failed"


def test_the_cpu_passes_only_where_it_was_planned():
    judgement = judge(read_log(FULL.replace("CUDA0", "CPU")), ExpectedPlacement(False, 1, 8192))
    assert (judgement.verdict, judgement.problem) == ("none", None)


def test_two_caches_on_one_device_add_up():
    assert read_log(FULL + "x: CUDA0 KV buffer size = 48.00 MiB").loads[0].cache == {"CUDA0": 1200}


@pytest.mark.parametrize(
    "line",
    [
        "init_rotation:      CUDA0 rotation buffer size =     2.81 MiB",
        "llama_context:  CUDA_Host layer input buffer size =    40.00 MiB (5 layers)",
        "llama_context:  CUDA_Host h_nextn buffer size =     8.00 MiB",
    ],
)
def test_working_memory_is_neither_weights_nor_cache(line):
    before, cache, after = FULL.partition("llama_kv_cache")
    assert read_log(f"{before}{line}\n{cache}{after}{line}\n").loads == read_log(FULL).loads


@pytest.mark.parametrize("line", ["clip_ctx: CLIP using CPU", "mtmd_backends: using CPU"])
def test_a_projector_on_the_cpu_fails(line):
    assert "projector is on the CPU" in judge(read_log(f"{FULL}{line} backend"), EXPECTED).problem


def test_a_placement_that_was_asked_for_passes_only_when_it_matches():
    asked = ExpectedPlacement(True, 2000 * MIB, 8192, whole=False, gpu_cache_mib=500)

    def problem(weights, gpu_cache):
        log = FULL.replace("4455.34", weights).replace("1152.00", gpu_cache)
        judgement = judge(read_log(f"{log}kv: CPU KV buffer size = 576.00 MiB"), asked)
        assert judgement.verdict == "partial"
        return judgement.problem

    assert problem("2000.00", "576.00") is None
    assert "Only 1,900.00 of 2,000.00" in problem("1900.00", "576.00")
    assert "obeys them" in problem("4455.34", "576.00")
    assert "KV cache" in problem("2000.00", "0.00")


def test_attention_that_falls_back_to_the_cpu_fails():
    expected = replace(EXPECTED, quantised_cache=True)
    log = f"{FULL}print_info: n_layer = 36\nsched_reserve: graph: nodes = 1267, splits = "
    assert judge(read_log(f"{log}2"), expected).problem is None
    assert "no attention kernel" in judge(read_log(f"{log}74"), expected).problem


def test_the_drivers_count_of_memory_has_to_bear_the_log_out():
    run = read_log(FULL)
    assert memory_problem(run, 6100) is memory_problem(run, None) is None
    assert "only 400 MiB in use" in memory_problem(run, 400)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(FULL.splitlines()) | st.text(max_size=40)))
def test_no_log_passes_without_the_weights_line(lines):
    log = "\n".join(line for line in lines if WEIGHTS not in line)
    assert judge(read_log(log), EXPECTED).problem
