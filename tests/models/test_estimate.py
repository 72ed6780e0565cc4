"""Estimating a conversion from checkpoints as people save them, and from damaged ones."""

import json
import os

import pytest

from llamalift.errors import BadInput
from llamalift.models.estimate import stored
from llamalift.models.estimate.results import estimate_conversion
from llamalift.models.sources.checkpoint import Checkpoint
from tests.support.estimating.checkpoints import (
    CASES,
    tensors_of,
    write_checkpoint,
    write_safetensors,
)

QWEN = "Qwen3ForCausalLM"
CONFIG = CASES[QWEN]["config"]
POOLING = [{"type": "sentence_transformers.models.Pooling", "path": "1_Pooling"}]


def estimate(folder, architecture="qwen3", quantize=None):
    weights = sorted(path.name for path in folder.glob("*.safetensors"))
    return estimate_conversion(Checkpoint.in_folder(folder), architecture, weights, quantize)


@pytest.fixture
def folder(tmp_path):
    return write_checkpoint(tmp_path, QWEN)


def test_shards_give_the_same_as_one_file(folder):
    whole = estimate(folder)
    (folder / "model.safetensors").unlink()
    tensors = list(tensors_of(CASES[QWEN]).items())
    for n in range(40):
        write_safetensors(folder / f"model-{n:05}.safetensors", dict(tensors[n::40]))
    assert estimate(folder) == whole


def test_quantising_needs_room_for_the_16_bit_file(folder):
    plain = estimate(folder)
    assert plain.scratch_bytes == 0
    assert estimate(folder, quantize="Q4_K_M").scratch_bytes == plain.shape.tensor_bytes


def test_a_type_that_the_script_writes_needs_no_second_file(folder):
    wide = estimate(folder, quantize="F32")
    assert (wide.shape.tensor_types, wide.scratch_bytes) == ("F32", 0)


def test_what_a_config_leaves_to_its_class_is_read_from_the_tensors(tmp_path):
    name = "Gemma3ForConditionalGeneration"
    text = CASES[name]["config"]["text_config"]
    # Google's own files name little more than this.
    kept = {key: text[key] for key in ("hidden_size", "num_hidden_layers", "sliding_window")}
    short = write_checkpoint(tmp_path / "short", name, {"text_config": kept})
    whole = write_checkpoint(tmp_path / "whole", name)
    assert estimate(short, "gemma3") == estimate(whole, "gemma3")


def test_an_unknown_architecture_gets_an_upper_bound(folder):
    known, unknown = (estimate(folder, each, "Q4_K_M").shape for each in ("qwen3", "qwen9"))
    assert not unknown.known
    assert (unknown.gpu_bytes, unknown.kv_values) == (known.gpu_bytes, known.kv_values)


def test_tensors_of_unknown_names_are_not_undersized(tmp_path, folder):
    tensors = tensors_of(CASES[QWEN])
    renamed = {name.replace("_proj", "_map"): tensor for name, tensor in tensors.items()}
    odd = estimate(write_checkpoint(tmp_path / "odd", QWEN, tensors=renamed), "qwen9", "Q4_K_M")
    usual = estimate(folder, quantize="Q4_K_M")
    assert 1 <= odd.shape.gpu_bytes / usual.shape.gpu_bytes < 1.5
    assert odd.shape.kv_values == usual.shape.kv_values


@pytest.mark.parametrize(
    ("settings", "pooling"),
    [
        ({"pooling_mode_mean_tokens": True}, "mean"),
        ({"pooling_mode_mean_tokens": False, "pooling_mode_lasttoken": True}, "last"),
        ({"pooling_mode": "cls"}, "cls"),
    ],
)
def test_the_pooling_is_that_of_sentence_transformers(folder, settings, pooling):
    (folder / "modules.json").write_text(json.dumps(POOLING))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps(settings))
    assert estimate(folder).shape.pooling == pooling
    assert estimate(folder, "llama").shape.pooling == ""


def test_the_layers_after_the_pooling_are_counted(folder):
    plain = estimate(folder).shape.gpu_bytes
    for module in ("2_Dense", "3_Dense"):
        (folder / module).mkdir()
        write_safetensors(folder / module / "model.safetensors", {"linear.weight": ("F32", [8, 8])})
    checkpoint = Checkpoint.in_folder(folder)
    shape = estimate_conversion(checkpoint, "qwen3", checkpoint.weights, None).shape
    assert shape.gpu_bytes == plain + 2 * 128


def test_a_missing_pooling_file_is_refused(folder):
    (folder / "modules.json").write_text(json.dumps(POOLING))
    with pytest.raises(BadInput, match=r"lacks 1_Pooling/config\.json"):
        estimate(folder)


@pytest.mark.parametrize("mark", ["readme", "folder"])
def test_a_qwen_reranker_is_told_as_the_script_tells_it(folder, mark):
    if mark == "readme":
        (folder / "README.md").write_text("# Qwen3-Reranker-0.6B\n")
    else:
        folder = folder.rename(folder.with_name("my-Qwen3-Reranker"))
    shape = estimate(folder).shape
    assert (shape.pooling, shape.classifier) == ("rank", True)


def test_a_quantisation_with_no_fallback_is_refused(tmp_path):
    with pytest.raises(BadInput, match="cannot make Q1_0"):
        estimate(write_checkpoint(tmp_path, "GptOssForCausalLM"), "gpt-oss", "Q1_0")


def header(text):
    return len(text).to_bytes(8, "little") + text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
        (b"", "cut short"),
        (b"<!DOCTYPE html>", "claims a header of"),
        (header(b"{}")[:-1], "cut short"),
        (header(b"[1]"), "does not list tensors"),
        (header(b"[" * 100_000), "does not list tensors"),
        (header(b'{"a":{"dtype":"F16","shape":[-1],"data_offsets":[0,0]}}'), "does not list"),
        (header(b'{"a":{"dtype":"F16","shape":[99],"data_offsets":[0,0]}}'), "more values than"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_damaged_file_is_refused(folder, content, message):
    (folder / "model.safetensors").write_bytes(content)
    with pytest.raises(BadInput, match=message):
        estimate(folder)


def test_a_download_that_broke_off_is_refused(folder):
    os.truncate(folder / "model.safetensors", 1 << 20)
    with pytest.raises(BadInput, match="cut short"):
        estimate(folder)


def test_too_many_tensors_are_refused(folder, monkeypatch):
    monkeypatch.setattr(stored, "MAX_TENSORS", 10)
    with pytest.raises(BadInput, match="more than 10 tensors"):
        estimate(folder)


def test_too_many_layers_are_refused(tmp_path):
    folder = write_checkpoint(tmp_path, QWEN, {**CONFIG, "num_hidden_layers": 10**9})
    with pytest.raises(BadInput, match="no usable layers"):
        estimate(folder)


def test_weights_with_no_language_model_are_refused(tmp_path):
    folder = write_checkpoint(tmp_path, QWEN, tensors={"visual.weight": ("F16", [4, 4])})
    with pytest.raises(BadInput, match="no weights of a language model"):
        estimate(folder)


@pytest.mark.parametrize("value", [None, "many", -1, 1e300, [], {"a": 1}], ids=repr)
def test_a_value_of_the_wrong_kind_counts_as_unset(tmp_path, folder, value):
    odd = write_checkpoint(tmp_path / "odd", QWEN, dict.fromkeys(CONFIG, value))
    ours, usual = estimate(odd).shape, estimate(folder).shape
    assert (ours.gpu_bytes, ours.kv_values) == (usual.gpu_bytes, usual.kv_values)
