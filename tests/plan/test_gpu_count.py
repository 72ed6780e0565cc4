"""`gpus: auto`, and the advice to use it."""

import pytest
from pydantic import ValidationError

from llamalift.errors import BadInput
from llamalift.models.fit_to import fit_target_of
from llamalift.plan.backend import choose_devices
from llamalift.plan.offers import (
    NoStock,
    cheaper_with_more_gpus,
    expected_capacity,
    preference,
    rank_offers,
)
from llamalift.plan.plan import Plan
from llamalift.project.project import Project
from llamalift.spec.sections.machine import MachineSpec
from llamalift.spec.stack import Spec
from llamalift.values.facts import Capacity
from llamalift.values.lock import Fitted
from llamalift.values.machine import Machine, Offer
from tests.support.plans import QWEN3_8B, hollow, plan
from tests.support.renting import target


def offer(gpus, gpu, mib, price):
    known = {"cloud": "quantacloud", "id": f"{gpus}-{gpu}", "gpu_name": gpu, "region": "r"}
    return Offer(gpus=gpus, gpu=gpu, gpu_mib=mib, price=price, **known)


ONE, TWO, EIGHT = (offer(n, "rtx-a6000", 46068, n * 0.48) for n in (1, 2, 8))
DEAR = offer(1, "h100-pcie-80gb", 81559, 2.59)
STOCK = [EIGHT, DEAR, TWO, ONE]


def large(**machine):
    """A plan that needs about 60 GiB."""
    return plan({"context": "64k"}, machine, hollow("Llama-3.3-70B"))


def rented(chosen):
    return Machine(stack="s", name="llm", label="l", cloud="quantacloud", offer=chosen)


def test_auto_ranks_every_count_that_fits_by_price():
    assert rank_offers(large(gpus="auto"), STOCK) == [TWO, DEAR, EIGHT]


def test_auto_keeps_to_a_named_card():
    assert rank_offers(large(gpus="Auto", gpu="a6000"), STOCK) == [TWO, EIGHT]


def test_at_one_price_fewer_gpus_win():
    single = DEAR.model_copy(update={"price": TWO.price})
    assert rank_offers(large(gpus="auto"), [TWO, single])[0] == single


def test_the_lock_prefers_a_card_only_in_the_number_that_was_proven():
    auto = large(gpus="auto")
    assert rank_offers(auto, [EIGHT, DEAR], preference(auto.machine, TWO))[0] == DEAR
    assert rank_offers(auto, STOCK, preference(auto.machine, DEAR))[0] == DEAR


def test_more_of_a_card_that_is_too_small_may_come_into_stock():
    with pytest.raises(NoStock, match="1 x rtx-a6000 has 45"):
        rank_offers(large(gpus="auto", gpu="a6000"), [ONE])


def test_two_cheap_cards_are_advised():
    advice = cheaper_with_more_gpus(large(), STOCK, DEAR)
    assert "2 x rtx-a6000 on quantacloud in r, $0.96 an hour, which is $1.63 an hour less" in advice
    assert "`gpus: auto`" in advice


@pytest.mark.parametrize("machine", [{"gpus": 1}, {"gpus": "auto"}, {"gpu": "h100"}])
def test_a_stack_that_has_chosen_gets_no_advice(machine):
    assert cheaper_with_more_gpus(large(**machine), STOCK, DEAR) is None


def test_dearer_cards_are_not_advised():
    assert cheaper_with_more_gpus(large(), [DEAR, EIGHT], DEAR) is None


def test_a_refusal_on_price_holds_the_advice():
    with pytest.raises(NoStock, match=r"(?s)above max_price.*2 x rtx-a6000.*gpus: auto"):
        rank_offers(large(max_price=1), STOCK)


@pytest.fixture
def why_unsuited(user):
    return target(Project(user.project), rented(ONE)).why_unsuited


@pytest.mark.parametrize("chosen", [TWO, DEAR, EIGHT])
def test_auto_keeps_any_machine_that_fits(chosen, why_unsuited):
    assert why_unsuited(rented(chosen), large(gpus="auto")) is None


def test_auto_replaces_a_machine_that_is_too_small(why_unsuited):
    assert "1 x rtx-a6000 has 45" in why_unsuited(rented(ONE), large(gpus="auto"))


def test_on_its_machine_auto_is_the_same_server_as_that_number():
    stored = Plan(**large(gpus="auto").plain())
    assert stored.on(rented(TWO)).server_digest() == large(gpus=2).server_digest()


@pytest.mark.parametrize(
    ("machine", "message"),
    [
        ({"cloud": "aws", "gpus": "many"}, "from 1 to 16, or auto"),
        ({"cloud": "aws", "gpus": 17}, "from 1 to 16, or auto"),
        ({"cloud": "slurm", "host": "h", "slurm": {"scratch": "/s"}, "gpus": "auto"}, "a number"),
    ],
)
def test_a_count_that_cannot_be_had_is_refused(machine, message):
    with pytest.raises(ValidationError, match=message):
        MachineSpec(**machine)


def test_on_ones_own_host_auto_takes_every_discrete_gpu():
    listing = (
        "Available devices:\n"
        "  Vulkan0: Intel(R) UHD Graphics 770 (48000 MiB, 48000 MiB free)\n"
        "  Vulkan1: NVIDIA GeForce RTX 3090 (24576 MiB, 24000 MiB free)\n"
        "  Vulkan2: NVIDIA GeForce RTX 3060 (12288 MiB, 12000 MiB free)\n"
        "  Vulkan3: NVIDIA GeForce GT 1030 (2048 MiB, 1900 MiB free)\n"
    )
    own = plan(machine={"cloud": "local", "gpus": "auto"})
    assert choose_devices(own, "vulkan", listing) == ["Vulkan1", "Vulkan2"]


def test_ones_own_cards_are_shown_as_the_fewest_that_fit():
    assert (
        expected_capacity(large(cloud="local", gpu="3090", gpus="auto"), None).name
        == "3 x rtx-3090"
    )


def spec(**machine):
    return Spec(machine={"cloud": "quantacloud", **machine}, models=["a/b:auto"])


def test_what_is_fitted_has_the_most_memory_within_max_price():
    target = fit_target_of(spec(gpus="auto", max_price=3), lambda: STOCK)
    assert target.room().name == "2 x rtx-a6000"


def test_nothing_is_fitted_to_an_unknown_number_of_ones_own_gpus():
    own = spec(cloud="ssh", host="h", gpu="3090", gpus="auto")
    with pytest.raises(BadInput, match="Write their number"):
        fit_target_of(own, list).room()


def test_a_lock_from_before_a_card_was_known_keeps_its_fit():
    room = Capacity(name="1 x RTX 3090", gpu_mib=(23027,))
    fitted = Fitted(machine="1 x rtx 3090", room=room, settings="", context=4096)
    locked = QWEN3_8B.model_copy(update={"fitted": fitted})
    assert fit_target_of(spec(gpu="RTX 3090"), list, [locked]).name == fitted.machine
