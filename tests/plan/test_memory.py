import pytest

from llamalift.errors import BadInput, LlamaliftError
from llamalift.plan.sizing.capacity import disk_bytes, need
from llamalift.plan.sizing.fitting import require_capacity
from llamalift.plan.sizing.memory import memory
from llamalift.plan.sizing.placement import gpu_bytes
from llamalift.plan.support import why_cannot_load
from llamalift.values.facts import Capacity
from tests.support.plans import QWEN3_8B, hollow, plan


def model(name, keys=None, **options):
    return plan(keys, locked=hollow(name, **options)).models[0]


def test_qwen3_8b_at_8192_tokens_has_1152_mib_of_kv():
    assert memory(model("Qwen3-8B", {"context": 8192})).kv_mib == 1152


@pytest.mark.parametrize("name", ["Qwen3-8B", "Gemma-3-27B", "Qwen3.5-122B-A10B", "DeepSeek-V3"])
def test_an_unknown_architecture_is_bounded_from_above(name):
    known, unknown = model(name), model(name, architecture="novel")
    assert (known.locked.shape.known, unknown.locked.shape.known) == (True, False)
    ours, bound = memory(known).summary(), memory(unknown).summary()
    assert all(bound[part] >= ours[part] for part in ("kv_mib", "state_mib", "total_mib"))


def test_a_draft_adds_its_weights_and_a_16_bit_cache():
    keys = {"context": 8192, "kv_type": "q8_0", "gpu_layers": 20}
    pair = hollow("Qwen3-32B").model_copy(update={"draft": hollow("Qwen3-0.6B")})
    both, alone = memory(plan(keys, locked=pair).models[0]), memory(model("Qwen3-32B", keys))
    draft = memory(model("Qwen3-0.6B", {"context": 8192}))
    assert both == alone + draft


def test_the_proofs_bytes_are_the_weights_that_sizing_puts_on_gpus():
    split = model("gpt-oss-20b", {"gpu_layers": 15, "cpu_experts": 14})
    assert gpu_bytes(split) == memory(split, 2).weights < split.locked.shape.gpu_bytes / 2


def test_the_bindings_hold_one_model_at_a_time_and_all_on_disk():
    models = [model(name).changed(bindings=True) for name in ("Qwen3-8B", "Qwen3-32B")]
    room = Capacity(name="r", gpu_mib=(46068,))
    assert need(models, room) == need(models[1:], room)
    assert disk_bytes([*models, models[0]]) == models[0].size + models[1].size


def test_as_many_layers_as_llama_cpp_counts_mean_all():
    counts = [model("Qwen3-8B", {"gpu_layers": n}).gpu_layers for n in (36, 37, 999)]
    assert counts == [36, "all", "all"]


def test_settings_that_the_model_rules_out_are_refused():
    with pytest.raises(BadInput, match=r"models\.cpu_experts: .* is a dense model"):
        model("Qwen3-8B", {"extra_args": "--cpu-moe"})
    odd = QWEN3_8B.model_copy(update={"shape": QWEN3_8B.shape.model_copy(update={"head_size": 80})})
    with pytest.raises(BadInput, match="multiple of 32"):
        plan({"kv_type": "q8_0"}, locked=odd)


@pytest.mark.parametrize(
    ("gpu_mib", "ram_mib", "free", "message"),
    [
        ([8192], 16000, None, "the host has 8.0.\nWhat fits: context 1"),
        ([4096], 16000, None, "What fits: gpu_layers "),
        ([], 8000, None, "GiB of RAM; the host has 7.8.\nWhat fits: context"),
        ([24000], 16000, 4e9, "5.03 GB of disk; the host has 4.00 GB for models.\nMake room"),
        ([2000, 22000], 16000, None, "on one of its GPUs; that one of the host has 2.0"),
    ],
)
def test_a_real_host_that_is_too_small_is_refused(gpu_mib, ram_mib, free, message):
    with pytest.raises(LlamaliftError) as caught:
        require_capacity(plan(), gpu_mib, ram_mib, free)
    assert message in str(caught.value)


def test_a_real_host_is_refused_only_for_what_is_sure():
    bounded = plan(locked=hollow("Qwen3-8B", architecture="novel"))
    assert require_capacity(bounded, [8192], 16000) is None
    assert require_capacity(plan(), [None], 16000, 1000, held_bytes=QWEN3_8B.files[0].size) is None


@pytest.mark.parametrize(
    ("shape", "build", "reason"),
    [
        ({}, 7880, None),
        ({"architecture": "qwen35moe"}, 7880, "architecture qwen35moe. Use b9222 or newer"),
        ({"architecture": "qwen35moe"}, 7000, "architecture qwen35moe"),
        ({"architecture": "qwen35moe"}, 8000, None),
        ({"architecture": "deepseek4"}, 9222, "Use b11312 or newer"),
        ({"architecture": "deepseek41"}, 11223, "architecture deepseek41. Use b12651 or newer"),
        ({"architecture": "deepseek41"}, 11313, None),
        ({"tensor_types": "F32 NVFP4"}, 7880, "tensor type NVFP4"),
        ({"tensor_types": "F32 NVFP4"}, 9222, None),
        ({"tensor_types": "F32 F8_E4M3"}, 11312, "tensor type F8_E4M3"),
        ({"tensor_types": "F32 F8_E4M3"}, 12110, None),
        ({"architecture": "next-year", "tensor_types": "F32 77"}, 11312, None),
    ],
)
def test_a_build_is_said_to_lack_only_what_it_is_known_to(shape, build, reason):
    changed = QWEN3_8B.model_copy(update={"shape": QWEN3_8B.shape.model_copy(update=shape)})
    for locked in (changed, QWEN3_8B.model_copy(update={"draft": changed})):
        found = why_cannot_load(plan(locked=locked).models[0], build)
        assert reason in found if reason else found is None
