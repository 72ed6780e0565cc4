import pytest

from llamalift.errors import BadInput, LlamaliftError
from llamalift.plan import cuda
from llamalift.plan.arguments import server_arguments
from llamalift.plan.engine import PINNED_SOURCE, choose_backend, cmake_options, compilers
from llamalift.plan.memory import memory
from llamalift.spec.stack import Mirrors
from llamalift.values.facts import Driver
from tests.support.plans import driver, facts, plan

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


@pytest.mark.parametrize(
    ("version", "capability", "best", "never"),
    [
        ("570.124.06", "8.6", "12.8", "12.9"),
        ("565.57.01", "8.9", "12.6", "12.8"),
        ("535.161.08", "8.0", "12.2", "12.3"),
        ("520.61.05", "7.5", "11.8", "12.0"),
        ("610.43.02", "12.0", "12.8", "12.6"),
        ("580.82.07", "7.0", "12.8", "13.0"),
    ],
)
def test_the_toolkit_suits_the_driver_and_the_card(version, capability, best, never):
    suitable = cuda.suitable_toolkits(driver(version, capability))
    assert suitable[0] == best
    assert never not in suitable


def test_the_locked_toolkit_comes_first_if_the_driver_runs_it():
    assert cuda.suitable_toolkits(driver("580.82.07"), "12.4")[0] == "12.4"
    assert cuda.suitable_toolkits(driver("550.54.14"), "12.8")[0] == "12.4"


def test_a_card_that_is_newer_than_its_driver_allows_is_refused():
    with pytest.raises(LlamaliftError, match="newer driver"):
        cuda.suitable_toolkits(driver("550.54.14", "12.0"))


def test_each_repository_has_its_own_keyring():
    assert cuda.keyring_sha256(facts(), Mirrors()).startswith("d93190d5")
    assert cuda.repository(facts(arch="aarch64"), Mirrors()).endswith("/ubuntu2204/sbsa")
    with pytest.raises(LlamaliftError, match="install: conda"):
        cuda.keyring_sha256(facts(distribution="fedora40"), Mirrors())


def test_auto_means_the_cpu_only_on_a_machine_that_is_not_rented():
    bare = facts(driver=Driver())
    assert choose_backend(plan(machine={"cloud": "local"}), bare) == "cpu"
    with pytest.raises(LlamaliftError, match="no NVIDIA driver"):
        choose_backend(plan(), bare)


def test_a_broken_driver_never_means_the_cpu():
    with pytest.raises(LlamaliftError, match="mismatch"):
        choose_backend(plan(machine={"cloud": "local"}), facts(driver=Driver(error="mismatch")))


def test_the_real_card_is_checked_against_the_plan():
    with pytest.raises(LlamaliftError, match=r"have 4\.0"):
        choose_backend(plan(), facts(driver=driver(memory_mib=4096)))
    assert choose_backend(plan(), facts(driver=driver(memory_mib=None))) == "cuda"


def test_cuda_is_compiled_for_the_one_card_and_the_users_options_come_last():
    stack = plan(engine={"cmake_args": ["-DX=1"]})
    options = cmake_options(stack, PINNED_SOURCE, facts(), "cuda", "12.8")
    assert "-DCMAKE_CUDA_ARCHITECTURES=86-real" in options
    assert "-DCMAKE_CUDA_COMPILER=/usr/local/cuda-12.8/bin/nvcc" in options
    assert options[-1] == "-DX=1"


def test_compilers_are_capped_by_memory():
    assert [compilers(facts(ram_mib=mib)) for mib in (1000, 8000, 64000)] == [1, 5, 12]


def test_the_server_names_its_devices_and_may_not_shrink():
    line = " ".join(server_arguments(plan({"context": 8192}, {"gpus": 2}), "cuda", "m", USAGE))
    for part in ("--host 127.0.0.1", "--device CUDA0,CUDA1", "--fit off", "--verbosity 4"):
        assert part in line
    assert "--ctx-size 8192 --parallel 4 --kv-unified" in line


def test_each_slot_can_have_a_context_of_its_own():
    line = " ".join(server_arguments(plan({"context": 8192, "kv": "per_slot"}), "cuda", "m", USAGE))
    assert "--ctx-size 32768 --parallel 4 --cache" in line


def test_an_older_engine_gets_only_the_flags_it_knows():
    words = server_arguments(plan(), "cuda", "m", "--device --kv-unified")
    assert not {"--fit", "--verbosity"} & set(words)
