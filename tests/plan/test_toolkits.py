"""Which CUDA a build or a wheel gets, and what keeps released stacks and caches valid."""

from types import SimpleNamespace

import pytest

from llamalift.errors import LlamaliftError
from llamalift.plan import cuda
from llamalift.plan.routes.toolkits import cuda_versions, toolkit_kind
from llamalift.provision.engine.builds import build_with
from llamalift.provision.routes.selection import choose_route
from tests.support.assets import OLDER_SOURCE
from tests.support.plans import QWEN3_8B, driver, facts, plan

IQ = QWEN3_8B.model_copy(
    update={"shape": QWEN3_8B.shape.model_copy(update={"tensor_types": "F32 IQ3_S"})}
)
DRIVER_595 = facts(driver=driver("595.58"))


@pytest.mark.parametrize("route", ["wheel", "source"])
def test_a_model_with_iq_tensors_never_gets_cuda_13_2(route):
    assert cuda_versions(plan(), DRIVER_595, route, locked="13.2")[0] == "13.2"
    assert "13.2" not in cuda_versions(plan(locked=IQ), DRIVER_595, route, locked="13.2")


def test_naming_cuda_13_2_for_such_a_model_is_refused():
    stack = plan(locked=IQ, engine={"install": "wheel", "cuda": "13.2"})
    with pytest.raises(LlamaliftError, match="miscompiles the model's IQ quantisation"):
        choose_route(stack, DRIVER_595, "cuda")


@pytest.mark.parametrize(
    ("engine", "has_nvml"),
    [
        ({}, True),
        ({"version": "b11312"}, False),
        ({"version": "b99999"}, True),
        ({"server": "llama-cpp-python", "install": "source"}, True),
        ({"server": "llama-cpp-python", "install": "source", "version": "0.3.36"}, False),
    ],
)
def test_a_newer_build_gets_nvmls_header(engine, has_nvml):
    packages = cuda.packages("12.8", toolkit_kind(plan(engine=engine), "source"))
    assert ("cuda-nvml-dev-12-8" in packages) == has_nvml


def cuda_build(stack):
    return build_with(SimpleNamespace(plan=stack, facts=facts(), backend="cuda"), "12.8")


def test_a_cuda_build_never_links_nccl():
    assert "-DGGML_CUDA_NCCL=OFF" in cuda_build(plan()).options


def test_a_build_that_an_earlier_release_cached_keeps_its_key():
    assert cuda_build(plan().model_copy(update={"source": OLDER_SOURCE})).key == "8a2ca17484542a44"


@pytest.mark.parametrize(
    ("engine", "source", "digest"),
    [
        ({}, OLDER_SOURCE, "98a7ffa6eb0a21fd"),
        ({"install": "docker"}, None, "8f79ed5eaa5e6bcd"),
        ({"install": "wheel", "version": "v0.3.30"}, None, "a62c259d1c1586c8"),
    ],
)
def test_a_server_that_an_earlier_release_set_up_keeps_its_digest(engine, source, digest):
    assert plan(engine=engine).model_copy(update={"source": source}).server_digest() == digest
