from pathlib import Path

import pytest

from llamalift.plan.sizing.capacity import card_capacity, shortage
from llamalift.plan.sizing.context import explain_context, per_slot_mib, sharers
from llamalift.plan.sizing.fitting import what_fits
from llamalift.spec.load import load_spec
from llamalift.values.facts import Capacity
from tests.support.plans import hollow, plan

ROOT = Path(__file__).parents[2]
A6000, L4 = card_capacity("rtx-a6000", 1), card_capacity("l4", 1)
SHIPPED = [*sorted(ROOT.glob("stacks/*.yaml")), ROOT / "examples/pull-request/stack.yaml"]


def explained(room, larger=(), **keys):
    models = plan(keys).models
    return " ".join(explain_context(models[0], models, room, larger))


def test_a_context_for_each_costs_the_other_requests_caches():
    model = plan({"context": "32k", "parallel": 5}).models[0]
    assert (sharers(model), per_slot_mib(model, A6000)) == (5, 4 * 4608)
    words = explained(A6000, context="32k", parallel=5)
    assert words.startswith("32,768 shared by 5. ")
    assert words.endswith("for 18,432 MiB more, which fits 1 x rtx-a6000.")


def test_where_it_does_not_fit_fewer_requests_and_a_larger_machine_are_named():
    larger = [("an L4", L4), ("an A6000", A6000)]
    words = explained(L4, larger, context="32k", parallel=5)
    assert words.endswith("does not fit 1 x l4. It fits with parallel 3, or an A6000.")


def test_of_an_unknown_card_nothing_is_claimed():
    assert explained(Capacity(name="the host", gpu_mib=(None,))).endswith(" MiB more.")


@pytest.mark.parametrize(
    ("keys", "name"),
    [({"kv": "per_slot"}, "Qwen3-8B"), ({"parallel": 1}, "Qwen3-8B"), ({}, "Mamba-Codestral-7B")],
)
def test_what_cannot_run_out_is_not_called_shared(keys, name):
    models = plan(keys, locked=hollow(name)).models
    assert (sharers(models[0]), per_slot_mib(models[0], A6000)) == (1, 0)
    assert explain_context(models[0], models, A6000)[0].endswith("wait their turn.")


def test_sharing_is_offered_as_a_remedy_only_with_its_price():
    models = plan({"context": "32k", "parallel": 5, "kv": "per_slot"}).models
    assert "parallel 3; or kv shared, where requests can fail each other" in what_fits(models, L4)


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_no_shipped_stack_shares_a_context(path):
    spec = load_spec(path)
    assert spec.engine.bindings or all(model.kv == "per_slot" for model in spec.models)


@pytest.mark.parametrize(
    ("stack", "name"),
    [("qwen3-8b", "Qwen3-8B"), ("qwen3-32b", "Qwen3-32B"), ("docker", "Qwen3-32B")],
)
def test_the_shipped_stacks_fit_their_card(stack, name):
    spec = load_spec(ROOT / "stacks" / f"{stack}.yaml")
    keys = spec.models[0].model_dump(include={"context", "parallel", "kv"})
    # A Q4_K_M file is 7% larger than one that is all Q4_K.
    room = A6000.model_copy(update={"gpu_mib": (A6000.gpu_mib[0] - 1300,)})
    assert shortage(plan(keys, locked=hollow(name)).models, room) is None
