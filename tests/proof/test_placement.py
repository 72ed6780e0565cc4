"""Work that the CPU does unseen, tables that belong in RAM, and what the default log tells."""

import pytest

from llamalift.proof.diagnose import diagnose_log
from tests.proof.logs import LOADED, SERVING

OVERRIDES = "llama_model_loader: tensor overrides to CPU are used with mmap enabled\n"
CPU = "  - BLAS    : OpenBLAS (0 MiB, 0 MiB free)\n  - CPU     : EPYC (9000 MiB, 9000 MiB free)\n"
MOVED = "resolve: layer {} is assigned to device {} but Flash Attention is assigned to device {}\n"


def start(architecture="llama", in_ram=132.81, cache="f16", splits=2):
    log = SERVING.replace("= llama", f"= {architecture}").replace("132.81", f"{in_ram:.2f}")
    return log.replace("(f16)", f"({cache})").replace("splits = 2", f"splits = {splits}")


@pytest.mark.parametrize(
    ("log", "verdict", "words"),
    [
        (start(cache="q8_0"), "full", ""),
        (start(cache="q5_1", splits=66), "partial", "CPU computes attention"),
        (start(cache="q5_1", splits=18), "partial", "CPU computes attention"),
        (start(splits=66), "partial", "part of each layer"),
        (start(splits=66).replace("CUDA0 KV", "CPU KV"), "partial", "KV cache is in system"),
        (start("gemma4", 398.44, "q4_1", 66), "partial", "CPU computes attention"),
        (start(in_ram=5000, cache="q8_0", splits=66), "partial", "experts"),
        (start("qwen4exp", 30000), "full", ""),
        (start("deepseek41", 90000), "full", ""),
        (start("limite", 400), "full", ""),
        (start("nomic-bert", 190), "full", ""),
        (start("qwen4exp", 50000, splits=40), "partial", "experts"),
        (start("qwen4exp", 31000, splits=4) + OVERRIDES, "partial", "experts"),
        (start("qwen4exp", 30000) + OVERRIDES, "full", ""),
        (start("next", 9000) + "load: enabling prefetch for 'per_layer_token_embd'", "full", ""),
        (start("next", 9000), "partial", "more than the embedding tables"),
        (OVERRIDES + LOADED, "partial", "put on the CPU"),
        (MOVED.format(0, "CPU", "CUDA0") + LOADED, "partial", "Some layers"),
        (MOVED.format(0, "CUDA0", "CPU") + LOADED, "unknown", "does not say"),
        (CPU + LOADED, "none", "CPU-only build"),
        (CPU + OVERRIDES + LOADED, "none", "CPU-only build"),
        (f"  - Vulkan0 : llvmpipe (9 MiB, 9 MiB free)\n{CPU}{LOADED}", "none", "software"),
        (f"{CPU}  - RPC0    : gpu:50052 (9 MiB, 9 MiB free)\n{LOADED}", "unknown", "does not say"),
        ("fit: projected to use 29 MiB of host memory vs. 900 MiB\n", "none", "on the CPU"),
        (f"warning: no usable GPU found\n{OVERRIDES}{LOADED}", "none", "no usable GPU"),
    ],
    ids=lambda value: value if len(value) < 30 else "log",
)
def test_the_verdict_and_its_cause(log, verdict, words):
    found = diagnose_log(log)
    assert (found.verdict, words in (found.cause or "")) == (verdict, True), found
