import pytest

from llamalift.errors import BadInput, LlamaliftError
from llamalift.plan.offers import NoStock, misfit, rank_offers
from llamalift.values.catalog.gpus import capability, find_gpu
from llamalift.values.machine import Offer
from tests.support.plans import hollow, plan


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
    assert rank_offers(plan(), OFFERS)[0].gpu == "t4"
    assert [each.gpu for each in rank_offers(plan(LARGE), OFFERS)] == [
        "rtx-a6000",
        "h100-pcie-80gb",
    ]


@pytest.mark.parametrize(
    "name", ["rtx-a6000", "a6000", "RTX A6000", "NVIDIA RTX A6000", "RTXA6000", "A6000 48 GB"]
)
def test_a_gpu_is_found_by_any_of_its_names(name):
    assert [each.gpu for each in rank_offers(plan(machine={"gpu": name}), OFFERS)] == ["rtx-a6000"]


@pytest.mark.parametrize(
    ("machine", "error", "message"),
    [
        ({"gpu": "t4"}, BadInput, "1 x t4 has 15.0.\nWhat fits: context 15"),
        ({"gpu": "rtx-a600"}, BadInput, "Did you mean rtx-a6000?"),
        ({"gpu": "rtx-pro-6000-blackwell"}, LlamaliftError, "in stock"),
        ({"max_price": 0.3}, LlamaliftError, "$0.48 an hour, above max_price ($0.30)"),
    ],
)
def test_when_nothing_will_do_it_says_what_would(machine, error, message):
    with pytest.raises(error) as caught:
        rank_offers(plan(LARGE, machine), OFFERS)
    assert message in str(caught.value)


def test_a_lower_price_limit_is_no_reason_to_replace_a_machine():
    assert misfit(plan(LARGE, {"max_price": 0.01}), OFFERS[1]) is None


def refusal(stack, offers, **options):
    with pytest.raises(LlamaliftError) as caught:
        rank_offers(stack, offers, **options)
    return str(caught.value)


def test_each_remedy_that_is_listed_does_fit():
    stock = [*OFFERS, offer("rtx-a6000", 46068, 0.96, gpus=2), offer("l40s", 65000, 0.9)]

    def stack(model=None, **machine):
        keys = {"context": "128k", **(model or {})}
        return plan(keys, {"gpu": "a6000", **machine}, hollow("Llama-3.3-70B"))

    assert refusal(stack(), stock).splitlines() == [
        "llama-3.3-70b at 131,072 tokens needs 78.8 GiB; 1 x rtx-a6000 has 45.0.",
        "What fits: context 21248; or gpus 2 ($0.96 an hour); or gpu h100-pcie-80gb ($2.59 an "
        "hour); or kv_type q8_0 on gpu l40s ($0.90 an hour).",
    ]
    assert rank_offers(stack({"context": 21248}), stock)[0].price == 0.48
    assert "needs" in refusal(stack({"context": 21249}), stock)
    assert rank_offers(stack(gpus=2), stock)[0].price == 0.96
    assert rank_offers(stack({"kv_type": "q8_0"}, gpu="l40s"), stock)[0].price == 0.9


def test_a_card_that_is_too_small_is_not_worth_waiting_for():
    assert "1 x l4 has 22.5" in refusal(plan(LARGE, {"gpu": "l4"}), OFFERS[:2])


def test_a_mig_slice_is_rented_only_by_name():
    assert "in stock" in refusal(plan(), OFFERS[3:4])
    assert rank_offers(plan(machine={"gpu": "RTX PRO 6000 MIG"}), OFFERS) == OFFERS[3:4]


def test_too_little_disk_or_ram_is_named():
    assert "5.03 GB of disk; 1 x l4 has 0 kB" in refusal(plan(), OFFERS[4:])
    in_ram = plan({"cpu_experts": "all"}, locked=hollow("gpt-oss-120b"))
    small, large = (offer("l4", 23034, price, ram_gb=gb) for price, gb in ((0.2, 48), (0.3, 96)))
    assert rank_offers(in_ram, [small, large]) == [large]
    assert "GiB of RAM; 1 x l4 has 44.7.\nWhat fits: cpu_experts 26" in refusal(in_ram, [small])


@pytest.mark.parametrize("engine", [{"backend": "cpu"}, {"rpc": "a:1"}])
def test_a_backend_that_leaves_the_card_alone_needs_no_room_on_it(engine):
    assert rank_offers(plan(LARGE, engine=engine), OFFERS)[0].gpu == "t4"


def test_the_locked_gpu_is_only_a_preference():
    assert [each.gpu for each in rank_offers(plan(), OFFERS, "rtx-a6000")][:2] == [
        "rtx-a6000",
        "t4",
    ]
    assert rank_offers(plan(), OFFERS, "b200")[0].gpu == "t4"
    assert rank_offers(plan(machine={"max_price": 0.3}), OFFERS, "rtx-a6000")[0].gpu == "t4"


def test_a_card_that_the_route_cannot_serve_is_passed_over_or_named():
    def obstacle(offer):
        return "the wheel has no code for it" if capability(offer.gpu) == "7.5" else None

    assert rank_offers(plan(), OFFERS, obstacle=obstacle)[0].gpu == "rtx-a6000"
    assert refusal(plan(machine={"gpu": "t4"}), OFFERS, obstacle=obstacle).splitlines() == [
        "t4 has room for the model, but cannot be used: the wheel has no code for it.",
        "What fits: gpu rtx-a6000 ($0.48 an hour).",
    ]


def test_a_name_means_the_smallest_card_that_bears_it():
    assert find_gpu("a100") == ("a100-pcie-40gb", 40960)
    assert find_gpu("NVIDIA A100-SXM4-80GB") == ("a100-sxm-80gb", 81920)
    assert find_gpu("48 GB") == ("48gb", 46055)
    assert find_gpu("a6000 80gb") is find_gpu("nvidia") is None
    assert (capability(OFFERS[3].gpu), capability("mi300x")) == ("12.0", None)


@pytest.mark.parametrize(
    ("name", "slugs"),
    [("48gb", ["x1", "rtx-a6000"]), ("X1", ["x1"]), ("NVIDIA X1 48 GB", ["x1"])],
)
def test_an_offer_of_an_unknown_card_is_named_by_its_slug_or_size(name, slugs):
    stock = [*OFFERS, offer("x1", 46055, 0.3)]
    assert [each.gpu for each in rank_offers(plan(machine={"gpu": name}), stock)] == slugs


def test_an_amd_card_is_not_rented_for_a_cuda_build():
    amd = offer("mi300x", 195428, 0.01)
    assert amd not in rank_offers(plan(), [*OFFERS, amd])
    assert "use cloud: ssh" in refusal(plan(machine={"gpu": "MI300X"}), [amd])


def test_no_stock_keeps_its_remedy_and_its_notes_apart_from_its_message():
    with pytest.raises(NoStock) as caught:
        rank_offers(plan(), [])
    problem = "No machine with 1 GPU is in stock on quantacloud."
    assert caught.value.message == problem
    assert caught.value.describe_without_wait() == (
        f"{problem} Try again later.\nNothing else in stock fits."
    )


def test_a_region_that_no_cloud_lists_is_doubted_and_can_be_waited_for():
    machine = {"cloud": ["quantacloud", "lambda", "aws"], "region": "us-east1"}
    stock = [offer("t4", 15360, 0.2, region=region) for region in ("us-east-1", "eu-north-1")]
    with pytest.raises(NoStock) as caught:
        rank_offers(plan(machine=machine), stock)
    assert caught.value.describe_without_wait().splitlines()[0] == (
        "No machine with 1 GPU is in stock on quantacloud, lambda or aws in us-east1. The region "
        "us-east1 is misspelt or sold out: there are offers only in eu-north-1, us-east-1, of "
        "which us-east-1 is the nearest. If the name is right, try again later."
    )
