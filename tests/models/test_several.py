"""Several models on one machine: what fits, and what the router is told."""

import pytest

from llamalift.cli.render.memory import serving_rows
from llamalift.errors import BadInput, LlamaliftError
from llamalift.plan.server.router import preset, router_arguments
from llamalift.plan.sizing.capacity import card_capacity, need, shortage
from llamalift.plan.sizing.fitting import what_fits
from llamalift.planner.planning import StackPlanner
from llamalift.project.project import Project
from llamalift.spec.stack import Spec
from llamalift.values.intent import Intent
from llamalift.values.lock import Resolved
from tests.support.gguf.hollow import write_hollow

USAGE = "--device --kv-unified --rpc --fit --models-preset"
CARD = card_capacity("24gb", 1)
BIG, SMALL = {"source": "./big.gguf", "context": 4096}, {"source": "./small.gguf", "context": 4096}


@pytest.fixture
def plan(tmp_path):
    write_hollow(tmp_path / "big.gguf", "Qwen3-32B")
    for name in ("small.gguf", "a#b.gguf"):
        write_hollow(tmp_path / name, "Qwen3-8B")

    def plan(*models, locked=(), **sections):
        machine = {"cloud": "ssh", "host": "box", "gpu": "24gb", **sections.pop("machine", {})}
        spec = Spec(machine=machine, models=models, **sections)
        return StackPlanner(Project(tmp_path), Intent(), commit=False).make_plan(
            spec, Resolved(models=locked)
        )

    return plan


def test_the_heaviest_that_are_loaded_together_have_to_fit(plan):
    both = plan(SMALL, BIG).models
    assert "loaded with 1 more model" in shortage(both, CARD)
    assert "server.max_loaded 1" in what_fits(both, CARD)
    in_turn = plan(SMALL, BIG, server={"max_loaded": 1}).models
    assert need(in_turn, CARD).gpus == need(plan(BIG).models, CARD).gpus
    assert shortage(in_turn, CARD) is None
    ((_, row),) = serving_rows(plan(SMALL, BIG), CARD)
    assert row.startswith(f"2 of 2 loaded at once: {need(both, CARD).gpus[0]:,} MiB on GPU 0")


def test_models_on_gpus_of_their_own_do_not_count_against_each_other(plan):
    models = [{**SMALL, "proportions": "1,0"}, {**BIG, "proportions": "0,1"}]
    apart = plan(*models, machine={"gpus": 2})
    alone = [need(plan(model).models, CARD).gpus[0] for model in (SMALL, BIG)]
    assert need(apart.models, card_capacity("24gb", 2)).gpus == pytest.approx(alone, rel=0.02)
    small, big = preset(apart, "/r", ["CUDA0", "CUDA1"], USAGE).split("[big]")
    assert "device = CUDA0\n" in small
    assert "device = CUDA1\n" in big
    assert "tensor-split = 1\n" in big


def test_a_context_of_max_takes_what_the_others_leave_and_stays_locked(plan, tmp_path):
    write_hollow(tmp_path / "least.gguf", "Qwen3-0.6B", "Q2_K")
    longest = {"source": "./least.gguf", "context": "max", "kv": "per_slot", "parallel": 8}
    other = {"source": "./least.gguf", "alias": "other"}
    alone, shared = plan(longest).models, plan(longest, other).models
    assert 4096 < shared[0].context < alone[0].context
    assert shortage(shared, CARD) is None
    assert shortage([shared[0].changed(context=shared[0].context + 512), shared[1]], CARD)
    assert plan(longest, other, locked=[each.locked for each in shared]).models == shared


def test_only_as_many_as_may_be_loaded_start_with_the_router(plan):
    made = plan(SMALL, {**BIG, "extra_args": "--top_k -1 --no-warmup"}, server={"max_loaded": 1})
    small, big = preset(made, "/r", ["CUDA0"], USAGE).split("[big]")
    assert "load-on-startup = true" in small
    assert big.endswith("top-k = -1\nno-warmup = true\n")
    assert "--models-max 1" in " ".join(router_arguments(made, "/p", USAGE, None))
    with pytest.raises(LlamaliftError, match="cannot serve several models"):
        router_arguments(made, "/p", "--device", None)


@pytest.mark.parametrize(
    ("second", "sections", "message"),
    [
        ({**BIG, "alias": "a]b"}, {}, "cannot hold"),
        ({"source": "./a#b.gguf"}, {}, "Rename it"),
        ({**BIG, "extra_args": ["--chat-template", "a;b"]}, {}, "cut chat-template short"),
        ({**BIG, "extra_args": "-l 1+1 -l 2+1"}, {}, "takes one value"),
        ({**BIG, "proportions": "1,1"}, {}, "2 shares, and the stack has 1 GPU"),
        ({**BIG, "pooling": "mean"}, {}, "Add embedding: true"),
        ({**BIG, "embedding": True, "tools": True}, {}, "generates nothing"),
        (BIG, {"engine": {"rpc": "a:1"}, "server": {"max_loaded": 2}}, "one model at a time"),
        (
            BIG,
            {"machine": {"cloud": "local", "host": None}, "server": {"gateway": {"members": "a"}}},
            "never does",
        ),
    ],
)
def test_what_a_router_cannot_do_is_refused_before_anything_is_rented(
    plan, second, sections, message
):
    with pytest.raises(BadInput, match=message):
        plan(SMALL, second, **sections)
