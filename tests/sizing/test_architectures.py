"""Where each architecture keeps its weights, and models that are newer than the rules."""

import pytest

from llamalift.models.gguf import layouts
from llamalift.models.gguf.header import Header
from llamalift.models.gguf.shapes import shape_of
from llamalift.plan.sizing.context import sharers
from llamalift.plan.sizing.memory import MIB, memory
from llamalift.proof.log import read_log
from llamalift.proof.verdict import judge
from llamalift.provision.prove import expected
from llamalift.values.catalog.builds import FIRST_WITH_ARCHITECTURE
from tests.support.gguf.hollow import write_hollow
from tests.support.gguf.oracle import plan_of

TABLE, LAYER = 50 * MIB, 10 * MIB


def shape(architecture, *tables):
    """Of a model with two layers, the given tables and no output layer."""
    keys = {"block_count": 2, "context_length": 512, "embedding_length": 64, "vocab_size": 9}
    metadata = {"general.architecture": architecture, "attention.head_count": 2, **keys}
    tensors = {"blk.0.ffn_up.weight": LAYER, "blk.1.ffn_up.weight": LAYER}
    tensors |= {f"{name}.weight": TABLE for name in ("token_embd", *tables)}
    return shape_of("m", [Header(metadata, tensors, frozenset([0]), {})])


def hollow(tmp_path, architecture, **keys):
    """Gemma 3, whose embeddings are also its output layer, under another name."""
    keys = {f"gemma3.{name}": value for name, value in keys.items()}
    path = write_hollow(tmp_path / "m.gguf", "Gemma-3-27B", architecture=architecture, keys=keys)
    return plan_of(path, context=512)


def problem(model, gpu_bytes):
    log = (
        f"load_tensors: CUDA0 model buffer size = {gpu_bytes / MIB:.2f} MiB\n"
        "llama_kv_cache: CUDA0 KV buffer size = 248.00 MiB\n"
    )
    return judge(read_log(log)[0], expected(model, "cuda")).problem


@pytest.mark.parametrize(
    "architecture",
    ["bert", "nomic-bert", "nomic-bert-moe", "jina-bert-v2", "modern-bert", "eurobert", "bitnet"],
)
def test_a_model_that_needs_no_output_layer_has_only_its_layers_on_the_gpu(architecture):
    assert shape(architecture).gpu_bytes == 2 * LAYER


@pytest.mark.parametrize("architecture", ["llama", "gemma-embedding", "t5encoder", "novel"])
def test_other_models_have_a_copy_of_their_embeddings_there_too(architecture):
    assert shape(architecture).gpu_bytes == 2 * LAYER + TABLE


@pytest.mark.parametrize("table", ["position_embd", "value_embd", "mask_embd"])
def test_each_table_that_is_looked_up_stays_in_system_memory(table):
    assert shape("llama", table).input_bytes == 2 * TABLE


def test_a_new_architecture_passes_whether_or_not_it_copies_its_embeddings(tmp_path):
    model = hollow(tmp_path, "novel")
    found = model.locked.shape
    assert problem(model, found.gpu_bytes) is None
    assert problem(model, found.gpu_bytes - found.input_bytes) is None


def test_a_new_architecture_is_still_held_to_its_layers(tmp_path):
    model = hollow(tmp_path, "novel")
    assert "of weights are on the GPU" in problem(model, sum(model.locked.shape.layer_bytes[1:]))


def test_a_familiar_architecture_is_held_to_its_output_layer_too(tmp_path):
    model = hollow(tmp_path, "gemma3")
    assert "of weights are on the GPU" in problem(model, sum(model.locked.shape.layer_bytes))


def test_an_architecture_that_a_later_build_lists_is_only_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(layouts, "FIRST_WITH_ARCHITECTURE", {"novel": 99999})
    assert not hollow(tmp_path, "novel").locked.shape.known


@pytest.mark.parametrize(
    ("key", "value", "times"),
    [
        ("attention.key_length", [128, 384] * 31, 2),
        ("attention.sliding_window", "none", 1),
        ("expert_count", 0.5, 1),
        ("loop.count", 3, 3),
    ],
)
def test_a_new_architecture_may_use_keys_in_new_ways(tmp_path, key, value, times):
    plain = memory(hollow(tmp_path, "novel")).kv
    assert memory(hollow(tmp_path, "novel", **{key: value})).kv == times * plain


def test_an_encoder_has_no_cache():
    assert (shape("bert").known, shape("bert").kv_values) == (True, ())


def test_a_reranker_is_told_by_its_classifier():
    assert shape("bert", "cls.output").classifier
    assert not shape("bert").classifier


def test_fields_that_a_model_does_not_use_stay_out_of_its_lock():
    assert not {"pooling", "classifier"} & set(shape("llama").plain())


def test_each_architecture_that_the_tables_name_is_one_of_llama_cpps():
    tables = [value for name, value in vars(layouts).items() if name.isupper() and name[0] != "_"]
    named = {name for table in tables for name in table}
    assert named <= set(FIRST_WITH_ARCHITECTURE)


def test_a_prediction_layer_that_deepseek_v4_names_and_lacks_is_no_idle_layer(tmp_path):
    found = hollow(tmp_path, "deepseek4", nextn_predict_layers=1).locked.shape
    assert (found.idle_bytes, all(found.layer_bytes)) == (0, True)


def test_requests_to_deepseek_v4_never_share_a_context(tmp_path):
    assert sharers(hollow(tmp_path, "deepseek4", **{"attention.compress_ratios": [4] * 62})) == 1


def test_an_encoder_in_an_older_lock_keeps_its_figures(tmp_path):
    model = hollow(tmp_path, "novel")
    older = model.locked.shape.model_copy(update={"architecture": "gemma-embedding"})
    locked = model.locked.model_copy(update={"shape": older})
    assert memory(model.changed(locked=locked)) == memory(model)
