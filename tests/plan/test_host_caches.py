"""The prompt cache and the context checkpoints, against the RAM of a host."""

import pytest

from llamalift.cli.render.memory import memory_rows
from llamalift.plan.routes.choice import server_ram_mib
from llamalift.plan.sizing.capacity import need, shortage
from llamalift.plan.sizing.host_caches import host_caches, with_capped_caches
from llamalift.plan.sizing.memory import MIB, checkpoint_bytes
from llamalift.values.facts import Capacity
from llamalift.values.job import Allocation, JobPlan
from tests.support.plans import driver, facts, hollow, plan

USAGE = (
    "-ctxcp, --ctx-checkpoints, --swa-checkpoints N\n-cram, --cache-ram N\n--checkpoint-min-step N"
)


def stack(name, **keys):
    return plan(keys, locked=hollow(name))


def room(gib):
    return Capacity(name="the host", gpu_mib=(None,), ram_mib=gib * 1024)


def added(served, gib, usage=USAGE, **host):
    found = facts(ram_mib=gib * 1024, **host)
    capped = with_capped_caches(served, found, server_ram_mib(served, found), 1, usage).models[0]
    return capped.extra_args[len(served.models[0].extra_args) :]


@pytest.mark.parametrize(
    ("name", "keys", "mib"),
    [
        ("Qwen3-8B", {}, 0),
        # 52 sliding layers of 16 heads, 256 values each, for 1,024 tokens.
        ("Gemma-3-27B", {}, 416),
        ("Gemma-3-27B", {"kv_type": "q8_0"}, 221),
        ("Gemma-3-27B", {"context": 512}, 208),
        ("Gemma-3-27B", {"extra_args": "--swa-full"}, 0),
        ("Gemma-3-27B", {"embedding": True}, 0),
        ("Qwen3.5-122B-A10B", {}, 149),
    ],
)
def test_a_checkpoint_holds_the_windows_and_the_state(name, keys, mib):
    assert round(checkpoint_bytes(stack(name, **keys).models[0]) / MIB) == mib


def test_any_layer_of_an_unknown_architecture_may_need_a_checkpoint():
    model = plan(locked=hollow("Gemma-3-27B", architecture="novel")).models[0]
    assert checkpoint_bytes(model) == 62 * 8 * MIB


@pytest.mark.parametrize(
    ("name", "gib"), [("Qwen3-8B", 12), ("gpt-oss-20b", 15), ("Gemma-3-27B", 80)]
)
def test_a_host_with_ram_to_spare_gets_no_flag(name, gib):
    assert added(stack(name), gib) == ()


@pytest.mark.parametrize("gib", [3, 4, 8, 16, 32, 64])
@pytest.mark.parametrize("name", ["Qwen3-8B", "Gemma-3-27B", "Qwen3.5-122B-A10B"])
def test_the_caches_never_outgrow_the_host(name, gib):
    models = stack(name).models
    (caches,) = host_caches(models, room(gib))
    assert shortage(models, room(gib)) is None
    assert need(models, room(gib)).ram + caches.total_mib <= gib * 1024


def test_checkpoints_are_capped_before_a_prompt_cache_that_fits_half():
    assert added(stack("Gemma-3-27B"), 32) == ("--ctx-checkpoints", "11")


def test_a_small_host_caps_both():
    assert added(stack("Gemma-3-27B"), 8) == ("--cache-ram", "1536", "--ctx-checkpoints", "2")


def test_a_limit_in_the_stack_stands_and_leaves_the_rest_to_the_other():
    assert added(stack("Gemma-3-27B", extra_args="-cram 0"), 16) == ("--ctx-checkpoints", "7")
    assert added(stack("Gemma-3-27B", extra_args="--ctx_checkpoints 4"), 16)[0] == "--cache-ram"


def test_only_flags_that_the_engine_has_are_passed():
    assert added(stack("Gemma-3-27B"), 32, "--swa-checkpoints N") == ("--swa-checkpoints", "2")


def test_models_that_are_loaded_together_share_the_ram():
    models = [stack(name).models[0].changed(at_once=2) for name in ("Qwen3-8B", "Gemma-3-27B")]
    total = sum(each.total_mib for each in host_caches(models, room(16)))
    assert 8 * 1024 < total <= 16 * 1024 - need(models, room(16)).ram


def test_a_job_keeps_its_prompt_cache_and_caps_only_checkpoints():
    job = JobPlan.model_construct(allocation=Allocation.model_construct(), prompt_cache_mib=4096)
    served = stack("Gemma-3-27B").model_copy(update={"job": job})
    assert added(served, 12) == ("--ctx-checkpoints", "2")


def test_a_detached_server_is_held_to_its_logins_limit():
    served = stack("Gemma-3-27B")
    assert added(served, 512, ram_limit_mib=8192, systemd=False) == added(served, 8)


def test_a_unit_is_not_held_to_the_logins_limit():
    assert added(stack("Gemma-3-27B"), 512, ram_limit_mib=8192) == ()


def test_a_gpu_with_no_memory_of_its_own_leaves_less():
    assert added(stack("Qwen3-8B"), 16) == ()
    assert added(stack("Qwen3-8B"), 16, driver=driver(memory_mib=None))[0] == "--cache-ram"


@pytest.mark.parametrize(
    ("flags", "ending"),
    [
        ("", "capped to this RAM."),
        ("-cram 2048 -ctxcp 2", "(2 for each slot)."),
        ("-cram 20000", "lower the limits in extra_args."),
        ("-cram -1", "lower the limits in extra_args."),
    ],
)
def test_the_plan_says_what_becomes_of_the_caches(flags, ending):
    served = stack("Gemma-3-27B", extra_args=flags)
    assert dict(memory_rows(served.models[0], room(16), served))["RAM"].endswith(ending)
