"""The disk and RAM of a conversion, in the choice of a machine."""

import pytest

from llamalift.errors import LlamaliftError
from llamalift.plan.offers import rank_offers, with_disk
from llamalift.plan.sizing.conversion import conversion_need
from llamalift.values.lock import LockedScripts, ModelFile, Recipe
from llamalift.values.machine import Offer
from tests.support.plans import QWEN3_8B, plan

GB = 10**9
RECIPE = Recipe(
    result="tuned-Q4_K_M.gguf",
    scripts=LockedScripts(build="b12651", sha256="0" * 64),
    quantize="Q4_K_M",
    scratch_bytes=16 * GB,
    ram_bytes=9 * GB,
)
WEIGHTS = ModelFile(path="model.safetensors", size=16 * GB, sha256="1" * 64)
TUNED = QWEN3_8B.model_copy(update={"source": "a/tuned", "files": (WEIGHTS,), "recipe": RECIPE})


def offer(price, **more):
    card = {"gpu": "rtx-a6000", "gpu_name": "A6000", "gpu_mib": 46068, "gpus": 1}
    return Offer(**{"cloud": "quantacloud", "id": "1", "region": "r", **card, **more}, price=price)


SMALL_DISK = offer(0.1, disk_gb=50, ram_gb=64)
SMALL_RAM = offer(0.2, disk_gb=500, ram_gb=8)
ROOMY = offer(0.3, disk_gb=60, ram_gb=16)


def tuned(origin="hub", **machine):
    stack = plan(machine=machine, locked=TUNED)
    return stack.model_copy(update={"models": (stack.models[0].changed(origin=origin),)})


def refusal(stack, offers):
    with pytest.raises(LlamaliftError) as caught:
        rank_offers(stack, offers)
    return str(caught.value)


def test_the_source_the_16_bit_file_and_the_tools_lie_on_the_disk_together():
    assert conversion_need(tuned().models[0].parts).disk_bytes == 34.5 * GB


def test_a_part_that_two_models_share_is_made_once():
    parts = tuned().models[0].parts
    assert conversion_need(parts * 2) == conversion_need(parts)


def test_a_machine_that_could_only_serve_the_model_is_passed_over():
    assert rank_offers(tuned(), [SMALL_DISK, SMALL_RAM, ROOMY]) == [ROOMY]


def test_what_this_computer_makes_asks_nothing_of_the_machine():
    assert rank_offers(tuned("file"), [SMALL_DISK, SMALL_RAM, ROOMY])[0] == SMALL_DISK


@pytest.mark.parametrize(
    ("only", "reason"),
    [
        (SMALL_DISK, "needs 34.50 GB of disk beside the 5.02 GB that is served; 1 x A6000 has 30"),
        (SMALL_RAM, "needs up to 9.00 GB of RAM; 1 x A6000 has 8.00 GB"),
    ],
)
def test_a_refusal_names_the_conversion(only, reason):
    text = refusal(tuned(), [only])
    assert text.startswith(f"converting a/tuned {reason}")
    assert "so that this computer does the work" in text


def test_a_refusal_suggests_only_machines_that_can_convert():
    others = [each.model_copy(update={"gpu": f"card-{each.price}"}) for each in (SMALL_RAM, ROOMY)]
    assert "What fits: gpu card-0.3 " in refusal(tuned(gpu="a6000"), [SMALL_DISK, *others])


def test_a_disk_that_the_launch_sizes_has_room_to_convert():
    sizes = [with_disk(tuned(origin), offer(1, cloud="aws")).disk_gb for origin in ("file", "hub")]
    assert sizes == [61, 95]
