import pytest

from llamalift.cli.render.choosing.speed import speed_rows
from llamalift.plan.offers import expected_bandwidth, misfit, preference, rank_offers
from llamalift.plan.plan import Plan
from llamalift.plan.sizing.speed import active_weights, ceiling
from llamalift.values.catalog.bandwidths import GB_A_SECOND, bandwidth_of
from llamalift.values.catalog.cards import CARDS, USUAL
from tests.plan.test_offers import offer
from tests.support.plans import QWEN3_8B, hollow, plan

Q4_K_BYTES = 144 / 256
STOCK = [
    offer("l4", 23034, 0.30),
    offer("rtx-4090", 23028, 0.40, cloud="lambda"),
    offer("h100-sxm-80gb", 81559, 2.50, cloud="lambda"),
    offer("h100-sxm-80gb", 81559, 5.00, gpus=2),
    offer("unheard-of", 81559, 0.20),
]


def model(name, **keys):
    return plan(keys, locked=hollow(name)).models[0]


def without_counts(locked):
    """As a release locked it."""
    shape = locked.shape.model_copy(update={"experts": 0, "used_experts": 0})
    return locked.model_copy(update={"shape": shape})


def ranked(**machine):
    wanted = plan(machine={"cloud": "quantacloud, lambda", "gpus": "auto", **machine})
    return [each.price for each in rank_offers(wanted, STOCK)]


# The makers' counts of active parameters, less any embeddings that the output does not share.
@pytest.mark.parametrize(
    ("name", "parameters"),
    [("Qwen3-8B", 8.19e9 - 151936 * 4096), ("Gemma-3-27B", 27e9), ("DeepSeek-V3", 36.6e9)],
)
def test_a_token_reads_the_active_parameters(name, parameters):
    assert active_weights(model(name)).total == pytest.approx(parameters * Q4_K_BYTES, rel=0.03)


def test_the_ceiling_is_the_bandwidth_over_the_active_weights():
    assert ceiling(plan().models[0], 3350) == round(3350 / 4.671, 1)


@pytest.mark.parametrize("keys", [{"cpu_experts": "all"}, {"gpu_layers": 10, "cpu_experts": 20}])
def test_weights_in_ram_are_named_but_raise_no_ceiling(keys):
    whole, split = model("gpt-oss-20b"), model("gpt-oss-20b", **keys)
    assert ceiling(split, 1000) == ceiling(whole, 1000)
    assert 0 == active_weights(whole).in_ram < active_weights(split).in_ram
    assert active_weights(split).in_ram < active_weights(split).total
    assert "in RAM, so expect far less" in dict(speed_rows(split, 1000))["Speed"]


def test_a_draft_may_pass_the_ceiling():
    assert "can pass" in dict(speed_rows(model("Qwen3-8B", draft="ngram"), 1000))["Speed"]


def test_a_model_that_embeds_has_no_ceiling():
    embedder = model("Qwen3-8B", embedding=True)
    assert (ceiling(embedder, 1000), speed_rows(embedder, 1000)) == (None, [])


def test_a_card_that_the_engine_does_not_use_sets_no_ceiling():
    assert expected_bandwidth(plan(engine={"backend": "cpu"}), STOCK[0]) is None


def test_a_released_lock_of_experts_gives_no_wrong_ceiling():
    (old,) = plan(locked=without_counts(hollow("gpt-oss-20b"))).models
    assert ceiling(old, 1000) is None
    assert "`llamalift lock`" in dict(speed_rows(old, 1000))["Speed"]


def test_reading_the_experts_anew_restarts_nothing():
    new = hollow("gpt-oss-20b")
    old = without_counts(new)
    before, after = (
        plan({"draft": "./d.gguf"}, locked=each.model_copy(update={"draft": each}))
        for each in (old, new)
    )
    assert before.server_digest() == after.server_digest()


@pytest.mark.parametrize(
    ("name", "mib", "expected"),
    [
        ("RTX A6000", None, 768),
        ("NVIDIA H100 80GB HBM3", None, 3350),
        ("NVIDIA H100 PCIe", 81559, 2000),
        ("a100", 81920, 1935),
        ("rtx-pro-6000-blackwell-mig-48gb", 46000, 896),
        ("A100-SXM4-80GB MIG 1g.10gb", None, 255),
        ("l4-vgpu-6gb", 5722, 300),
        ("24gb", None, None),
        ("auto", None, None),
        ("unheard-of", 81559, None),
    ],
)
def test_the_bandwidth_of_a_name(name, mib, expected):
    assert bandwidth_of(name, mib) == expected


def test_the_table_names_real_cards_with_all_that_clouds_rent():
    assert set(USUAL) <= set(GB_A_SECOND) <= set(CARDS)
    assert {slug: bandwidth_of(slug, CARDS[slug].mib) for slug in GB_A_SECOND} == GB_A_SECOND


@pytest.mark.parametrize(
    ("machine", "prices"),
    [
        ({}, [0.2, 0.3, 0.4, 2.5, 5]),
        ({"prefer": "Speed"}, [2.5, 5, 0.4, 0.3, 0.2]),
        ({"prefer": "value"}, [0.4, 2.5, 0.3, 5, 0.2]),
        ({"prefer": "speed", "max_price": 1}, [0.4, 0.3, 0.2]),
    ],
)
def test_offers_are_ranked_as_the_stack_prefers(machine, prices):
    assert ranked(**machine) == prices


def test_on_the_cpu_the_cheapest_is_as_fast_as_any():
    wanted = plan(machine={"prefer": "speed"}, engine={"backend": "cpu"})
    assert rank_offers(wanted, STOCK)[0].price == 0.2


def test_another_preference_neither_replaces_nor_restarts():
    fast = plan(machine={"prefer": "speed"})
    assert misfit(fast, STOCK[0]) is None
    assert fast.server_digest() == plan().server_digest()


def test_a_card_chosen_for_speed_is_not_kept_for_price():
    remembered = preference(plan(machine={"prefer": "speed"}).machine, STOCK[0])
    assert rank_offers(plan(), STOCK, remembered)[0].price == 0.2


def test_a_preference_is_stored_where_a_release_passes_it_over():
    stored = plan(machine={"prefer": "value"}, locked=QWEN3_8B).plain()
    assert "prefer" not in stored["machine"]
    assert Plan(**stored).machine.prefer == "value"
