"""Sizing against conda-forge's older build, whose compute buffers are severalfold larger."""

import ctypes

import pytest

from llamalift.plan.sizing.memory import MIB, usage
from llamalift.values.catalog.builds import FIRST_WITH_ARCHITECTURE
from tests.support import assets
from tests.support.gguf.families import MODELS
from tests.support.gguf.oracle import hollow_plan, rehearse


@pytest.fixture(scope="module")
def server():
    return assets.conda_server()


# This build expects another shape of Mamba 2.
@pytest.mark.parametrize("name", [name for name in MODELS if "Mamba" not in name])
def test_the_total_is_never_below_what_it_allocates(server, tmp_path, name):
    model = hollow_plan(tmp_path, name, context=16384)
    real, ours = rehearse(server, model), usage(model, ()).host
    host = real.devices["Host"]
    assert abs(ours.kv / MIB - real.kv) < 0.02
    assert abs(ours.state / MIB - real.state) < 0.02
    assert 0 <= ours.total_mib - (host.weights + host.caches + host.compute) < 1536


def test_our_list_of_its_architectures_is_its_own(server):
    name_of = ctypes.CDLL(str(server.parents[1] / "lib/libllama.so"))._Z13llm_arch_name8llm_arch
    name_of.restype = ctypes.c_char_p
    real = {name_of(n).decode() for n in range(400)} - {"clip", "unknown", "(unknown)"}
    assert real == {name for name, build in FIRST_WITH_ARCHITECTURE.items() if build <= 9222}
