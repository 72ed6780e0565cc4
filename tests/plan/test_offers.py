import pytest

from llamalift.errors import BadInput, LlamaliftError
from llamalift.plan.offers import misfit, rank
from llamalift.values.machine import Offer
from tests.support.plans import plan


def offer(gpu, mib, price, **more):
    known = {"cloud": "quantacloud", "id": gpu, "gpu_name": gpu, "gpus": 1, "region": "r", **more}
    return Offer(gpu=gpu, gpu_mib=mib, price=price, **known)


OFFERS = [
    offer("h100-pcie-80gb", 81559, 2.59),
    offer("rtx-a6000", 46068, 0.48),
    offer("t4", 15360, 0.2),
    offer("rtx-pro-6000-blackwell-mig-48gb", 46000, 0.1),
    offer("l4", 23034, 0.15, disk_gb=20),
]
LARGE = {"kv": "per_slot"}


def test_auto_takes_the_cheapest_whole_card_with_room():
    assert rank(plan(), OFFERS)[0].gpu == "t4"
    assert [each.gpu for each in rank(plan(LARGE), OFFERS)] == ["rtx-a6000", "h100-pcie-80gb"]


@pytest.mark.parametrize("name", ["rtx-a6000", "a6000", "RTX A6000", "NVIDIA RTX A6000"])
def test_a_gpu_is_found_by_any_of_its_names(name):
    assert [each.gpu for each in rank(plan(machine={"gpu": name}), OFFERS)] == ["rtx-a6000"]


@pytest.mark.parametrize(
    ("machine", "error", "message"),
    [
        ({"gpu": "t4"}, BadInput, "t4 has 15.0. What fits: gpu rtx-a6000"),
        ({"gpu": "rtx-a600"}, BadInput, "Did you mean rtx-a6000?"),
        ({"gpu": "rtx-pro-6000-blackwell"}, LlamaliftError, "in stock"),
        ({"max_price": 0.3}, LlamaliftError, "$0.48 an hour, above max_price ($0.30)"),
    ],
)
def test_when_nothing_will_do_it_says_what_would(machine, error, message):
    with pytest.raises(error) as caught:
        rank(plan(LARGE, machine), OFFERS)
    assert message in str(caught.value)


def test_a_lower_price_limit_is_no_reason_to_replace_a_machine():
    assert misfit(plan(LARGE, {"max_price": 0.01}), OFFERS[1]) is None
