"""A model's purpose, its draft and its stretched context, from the keys to the server's flags."""

import pytest

from llamalift.errors import BadInput, LlamaliftError
from llamalift.plan.server.arguments import server_arguments
from llamalift.plan.server.router import preset
from llamalift.plan.support import why_cannot_load
from tests.support.plans import QWEN3_8B, plan

OLD = "--device --kv-unified --spec-draft-n-max --spec-type draft-simple,draft-mtp"
NEW = f"{OLD} --log-jsonl"
YARN = "--rope-scaling yarn --rope-scale 4"


def shaped(**fields):
    return QWEN3_8B.model_copy(update={"shape": QWEN3_8B.shape.model_copy(update=fields)})


WITH_HEAD = shaped(architecture="qwen35", idle_bytes=1 << 20)
CROSS_ENCODER = shaped(architecture="bert", classifier=True)


def line(model, locked=QWEN3_8B, usage=NEW):
    return " ".join(server_arguments(plan(model, locked=locked), "/r", ["CUDA0"], usage))


@pytest.mark.parametrize(
    ("locked", "keys", "purpose"),
    [
        (QWEN3_8B, {}, "text"),
        (QWEN3_8B, {"embedding": True}, "embedding"),
        (shaped(architecture="bert", pooling="cls"), {}, "embedding"),
        (shaped(architecture="bert"), {"extra_args": "--pooling mean"}, "embedding"),
        # As an older lock holds it.
        (shaped(architecture="bert", known=False), {}, "embedding"),
        (CROSS_ENCODER, {}, "rerank"),
        (CROSS_ENCODER, {"pooling": "cls"}, "embedding"),
        (shaped(pooling="rank", classifier=True), {}, "rerank"),
        (shaped(classifier=True), {}, "text"),
        (shaped(classifier=True), {"rerank": True}, "rerank"),
    ],
)
def test_a_model_is_served_for_what_the_stack_or_else_its_file_says(locked, keys, purpose):
    assert plan(keys, locked=locked).models[0].purpose == purpose


@pytest.mark.parametrize(
    ("locked", "keys", "message"),
    [
        (shaped(architecture="bert"), {}, "Set pooling: mean, cls or last"),
        (QWEN3_8B, {"rerank": True}, "has no classifier"),
        (CROSS_ENCODER, {"rerank": True, "pooling": "mean"}, "Keep one"),
        (CROSS_ENCODER, {"draft": "ngram"}, "a reranker generates nothing"),
    ],
)
def test_an_encoder_that_could_not_answer_is_refused(locked, keys, message):
    with pytest.raises(BadInput, match=message):
        plan(keys, locked=locked)


def test_a_head_inside_the_file_takes_no_second_file():
    assert line({"draft": "mtp+ngram"}, WITH_HEAD).endswith(
        "f16 --spec-draft-n-max 3 --spec-type draft-mtp --spec-type ngram-mod"
    )


def test_a_router_is_given_all_types_in_one_line():
    lines = preset(plan({"draft": "mtp+ngram"}, locked=WITH_HEAD), "/r", ["CUDA0"], NEW)
    assert [each for each in lines.splitlines() if each.startswith("spec-type")] == [
        "spec-type = draft-mtp,ngram-mod"
    ]


def test_an_engine_without_the_type_is_refused():
    with pytest.raises(LlamaliftError, match="its --help lacks draft-mtp"):
        line({"draft": "mtp"}, WITH_HEAD, "--device --kv-unified")


@pytest.mark.parametrize(
    ("architecture", "build", "remedy"),
    [
        ("qwen35", 9222, None),
        ("glm4moe", 9222, "Use b11312 or newer (engine.version), or remove draft."),
        ("glm4moe", 11312, None),
        ("bailingmoe2", 12651, "Remove draft."),
        ("bailingmoe2", 99999, None),
    ],
)
def test_a_build_that_does_not_run_the_head_is_known(architecture, build, remedy):
    locked = shaped(architecture=architecture, idle_bytes=1 << 20)
    reason = why_cannot_load(plan({"draft": "mtp"}, locked=locked).models[0], build)
    assert (reason and reason.partition(f"{architecture}. ")[2]) == remedy


def test_a_plan_with_no_head_is_stored_without_its_fields():
    assert not {"head", "ngram"} & set(plan().plain()["models"][0])


@pytest.mark.parametrize(
    ("locked", "flags", "usage", "added"),
    [
        (QWEN3_8B, YARN, NEW, ""),
        (QWEN3_8B, YARN, OLD, "--override-kv qwen3.context_length=int:65536 --yarn-orig-ctx 40960"),
        (
            shaped(original_context=32768),
            YARN,
            OLD,
            "--override-kv qwen3.context_length=int:65536 --yarn-orig-ctx 32768",
        ),
        (
            QWEN3_8B,
            f"{YARN} --yarn-orig-ctx 32768",
            OLD,
            "--override-kv qwen3.context_length=int:65536",
        ),
        (QWEN3_8B, f"{YARN} --override-kv qwen3.context_length=int:70000", OLD, ""),
    ],
)
def test_only_an_older_build_is_told_the_stretched_context(locked, flags, usage, added):
    words = line({"context": 65536, "extra_args": flags}, locked, usage)
    assert words.partition("--cache-type-v f16 ")[2] == f"{added} {flags}".strip()


@pytest.mark.parametrize(
    ("locked", "flags", "message"),
    [
        (QWEN3_8B, "", "--rope-scaling yarn --rope-scale 4 --yarn-orig-ctx 40960 in"),
        (QWEN3_8B, "--rope-scaling yarn --rope-scale 2", "to 81,920 tokens.*--rope-scale 4"),
        (QWEN3_8B, "--rope-scaling yarn --rope-freq-scale 0.5", "to 81,920 tokens"),
        (shaped(original_context=4096), YARN, "--rope-scale 32 --yarn-orig-ctx 4096"),
        (shaped(architecture="gpt2"), "", r"Lower it to 40960\.$"),
    ],
)
def test_a_context_past_the_stretch_is_refused_with_flags_that_reach_it(locked, flags, message):
    with pytest.raises(BadInput, match=message):
        plan({"context": 131072, "extra_args": flags}, locked=locked)


def test_the_bindings_are_not_advised_flags_that_they_do_not_take():
    with pytest.raises(BadInput, match=r"Lower it to 40960\.$"):
        plan({"context": 131072}, engine={"server": "llama-cpp-python"})
