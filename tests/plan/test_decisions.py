import pytest

from llamalift.errors import BadInput
from llamalift.plan import cuda
from llamalift.plan.backend import needs_gpu
from llamalift.plan.routes.source import compilers, server_options
from llamalift.plan.routes.versions import PINNED_SOURCE
from llamalift.plan.server.arguments import server_arguments
from llamalift.plan.sizing.memory import memory
from llamalift.spec.stack import Mirrors
from llamalift.values.facts import Driver, Gpu
from tests.support.plans import driver, facts, plan

MI300X = Gpu(name="AMD gfx942", memory_mib=None, capability="gfx942")
USAGE = "--device --kv-unified --fit --rpc --ui"


def test_the_kv_cache_of_qwen3_8b():
    def kv(**model):
        return memory(plan({"context": 8192, **model}).models[0]).kv_mib

    assert (kv(), kv(kv="per_slot"), kv(kv_type="q8_0")) == (1152, 4 * 1152, 612)


def test_an_unset_context_and_alias_follow_the_model():
    model = plan().models[0]
    assert (model.context, model.alias) == (32768, "qwen3-8b")


def test_a_context_past_the_trained_one_is_refused():
    with pytest.raises(BadInput, match="trained on 40,960"):
        plan({"context": 65536})


def test_a_new_price_or_timeout_changes_nothing_on_the_disk():
    changed = plan(machine={"max_price": 9}, timeouts={"load": 5})
    assert (
        changed.server_digest() == plan().server_digest() != plan({"parallel": 2}).server_digest()
    )


def test_the_locked_toolkit_comes_first_if_the_driver_runs_it():
    assert cuda.suitable_toolkits(driver("580.82.07"), "12.4")[0] == "12.4"
    assert cuda.suitable_toolkits(driver("550.54.14"), "12.8")[0] == "12.4"


def test_each_repository_has_its_own_keyring():
    assert cuda.keyring_sha256(facts(), Mirrors()).startswith("d93190d5")
    assert cuda.repository(facts(arch="aarch64"), Mirrors()).endswith("/ubuntu2204/sbsa")
    assert cuda.keyring_sha256(facts(distribution="fedora40"), Mirrors()) is None


def test_cuda_is_compiled_for_the_one_card_and_the_users_options_come_last():
    stack = plan(engine={"cmake_args": ["-DX=1"]})
    options = server_options(stack, PINNED_SOURCE, facts(), "cuda", "/usr/local/cuda-12.8")
    assert "-DCMAKE_CUDA_ARCHITECTURES=86-real" in options
    assert "-DCMAKE_CUDA_COMPILER=/usr/local/cuda-12.8/bin/nvcc" in options
    assert options[-1] == "-DX=1"


@pytest.mark.parametrize(
    ("backend", "host", "options"),
    [
        (
            "rocm",
            {"amd": (MI300X, MI300X)},
            ["GGML_HIP=ON", "GPU_TARGETS=gfx942", "CMAKE_HIP_COMPILER=/sdk/llvm/bin/clang"],
        ),
        ("vulkan", {}, ["GGML_VULKAN=ON", "CMAKE_PREFIX_PATH=/sdk"]),
        ("metal", {"system": "darwin"}, ["GGML_METAL=ON", "CMAKE_INSTALL_RPATH=@loader_path"]),
    ],
)
def test_each_backend_has_its_own_build(backend, host, options):
    sdk = None if backend == "metal" else "/sdk"
    found = server_options(plan(), PINNED_SOURCE, facts(**host), backend, sdk)
    assert {f"-D{option}" for option in options} <= set(found)
    assert not [option for option in found if "CUDA" in option]


def test_compilers_are_capped_by_memory():
    assert [compilers(facts(ram_mib=mib)) for mib in (1000, 8000, 64000)] == [1, 5, 12]


def test_the_server_names_its_devices_and_may_not_shrink():
    line = " ".join(
        server_arguments(plan({"context": 8192}, {"gpus": 2}), "/r", ["CUDA0", "CUDA1"], USAGE)
    )
    for part in ("--host 127.0.0.1", "--device CUDA0,CUDA1", "--fit off", "--verbosity 4"):
        assert part in line
    assert "--ctx-size 8192 --parallel 4 --kv-unified" in line


def test_each_slot_can_have_a_context_of_its_own():
    line = " ".join(
        server_arguments(plan({"context": 8192, "kv": "per_slot"}), "/r", ["CUDA0"], USAGE)
    )
    assert "--ctx-size 32768 --parallel 4 --cache" in line


def test_an_older_engine_gets_only_the_flags_it_knows():
    words = server_arguments(plan(), "/r", ["CUDA0"], "--device --kv-unified")
    assert not {"--fit", "--verbosity"} & set(words)


def test_the_drain_is_stored_only_when_a_stack_sets_it():
    assert "drain" not in plan().plain()["timeouts"]
    assert plan(timeouts={"drain": 0}).plain()["new_keys"]["timeouts"]["drain"] == 0


@pytest.mark.parametrize(
    ("backend", "host", "is_needed"),
    [
        ("auto", None, True),
        ("auto", facts(), True),
        ("auto", facts(driver=Driver(), cards=("nvidia",)), True),
        ("auto", facts(driver=Driver()), False),
        ("cuda", facts(driver=Driver()), True),
        ("cpu", facts(), False),
    ],
)
def test_a_host_that_auto_gives_the_cpu_is_not_blamed_for_lacking_a_gpu(backend, host, is_needed):
    local = plan(machine={"cloud": "local"}, engine={"backend": backend})
    assert needs_gpu(local, host) is is_needed
