from llamalift.onhost.sentry import on_gpus, shortfall
from llamalift.proof.log import read_log


def load(weights, cache, projector="CUDA0"):
    return on_gpus(
        read_log(
            "loaded meta data with 9 tensors from /m/a.gguf (version GGUF V3)\n"
            f"load_tensors: {weights} model buffer size = 1000.00 MiB\n"
            f"llama_kv_cache: {cache} KV buffer size = 100.00 MiB\n"
            "sched_reserve: CUDA0 compute buffer size = 10.00 MiB\n"
            f"clip_ctx: CLIP using {projector} backend\n"
        )
    )


def test_a_start_is_held_to_what_was_proven():
    proven = load("CUDA0", "CUDA0")
    assert shortfall(load("CUDA1", "CUDA1"), proven) is None
    assert "100.0 MiB on the GPU, where 1,100.0" in shortfall(load("CPU_Mapped", "CUDA0"), proven)
    assert "1,000.0 MiB" in shortfall(load("CUDA0", "CUDA_Host"), proven)
    assert "projector of a.gguf" in shortfall(load("CUDA0", "CUDA0", "CPU"), proven)


def test_a_server_that_was_proven_on_the_cpu_may_start_there():
    assert shortfall(load("CPU", "CPU", "CPU"), load("CPU", "CPU", "CPU")) is None
