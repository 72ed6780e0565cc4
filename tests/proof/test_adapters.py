"""Holding a server's log and its list of adapters against the stack."""

import pytest

from llamalift.proof.adapters import WantedAdapter, adapters_problem
from llamalift.proof.log import read_log
from llamalift.proof.verdict import MIB

LOG = """\
load_tensors:        CUDA0 model buffer size =  4455.34 MiB
llama_adapter_lora_init: loading lora adapter from '/m/it's.gguf' ...
llama_adapter_lora_init_impl:        CPU LoRA buffer size =     2.00 MiB
llama_adapter_lora_init_impl:      CUDA0 LoRA buffer size =    40.00 MiB
llama_adapter_lora_init: loading lora adapter from '/m/b.gguf' ...
llama_adapter_lora_init_impl:      CUDA0 LoRA buffer size =    10.00 MiB
llama_kv_cache:      CUDA0 KV buffer size =  1152.00 MiB
"""
WANTED = [
    WantedAdapter("./a", "/m/it's.gguf", 0.3, 40 * MIB),
    WantedAdapter("./b", "/m/b.gguf", 0, 10 * MIB),
]
LISTED = {"/m/it's.gguf": 0.30000001192092896, "/m/b.gguf": 0.0}


def test_each_adapter_has_its_own_buffers_apart_from_the_models():
    (run,) = read_log(LOG)
    assert run.adapters == {"/m/it's.gguf": {"CPU": 2, "CUDA0": 40}, "/m/b.gguf": {"CUDA0": 10}}
    assert run.loads[0].weights == {"CUDA0": 4455.34}


@pytest.mark.parametrize("listed", [LISTED, None], ids=["llama-server", "bindings"])
def test_adapters_as_planned_pass(listed):
    assert adapters_problem(WANTED, read_log(LOG)[0], listed) is None


@pytest.mark.parametrize(
    ("log", "listed", "problem"),
    [
        (LOG.replace("/m/b.gguf", "/m/c.gguf"), None, "has not loaded the adapter ./b"),
        (LOG, {}, "has not loaded the adapter ./a"),
        (LOG, LISTED | {"/m/b.gguf": 1.0}, "./b at scale 1, not 0"),
        (LOG.replace("CUDA0 LoRA", "CUDA_Host LoRA"), LISTED, "Only 0.00 of 40.00 MiB"),
    ],
)
def test_an_adapter_that_is_not_as_planned_fails(log, listed, problem):
    assert problem in adapters_problem(WANTED, read_log(log)[0], listed)
