import os

import pytest
from gguf import GGUFReader

from llamalift.errors import BadInput
from llamalift.models.convert.llama import convert
from llamalift.values.progress import ignore
from tests.support import assets
from tests.support.gguf.models import write_tiny_safetensors


def converted(folder):
    convert("m", [folder / "model.safetensors"], folder / "m.gguf", ignore)
    return folder / "m.gguf"


def first_columns(path):
    return {
        t.name: t.data.reshape(len(t.data), -1)[:, 0].tolist() for t in GGUFReader(path).tensors
    }


def test_only_query_and_key_rows_are_reordered(tmp_path):
    rows = first_columns(converted(write_tiny_safetensors(tmp_path)))
    assert rows["blk.0.attn_k.weight"] == [0, 4, 1, 5, 2, 6, 3, 7, 8, 12, 9, 13, 10, 14, 11, 15]
    assert rows["blk.0.attn_q.weight"][:16] == rows["blk.0.attn_k.weight"]
    assert rows["blk.0.attn_v.weight"] == list(range(16))


def test_llama_3_scaling_slows_only_the_long_wavelengths(tmp_path):
    scaling = {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 1024}
    rows = first_columns(converted(write_tiny_safetensors(tmp_path, rope_scaling=scaling)))
    assert rows["rope_freqs.weight"] == pytest.approx([1, 1, 3.2398, 8], abs=1e-3)


def test_llama_cpp_merges_a_sentencepiece_vocabulary_in_its_order(tmp_path):
    tokenize = assets.conda_server().with_name("llama-tokenize")
    model = converted(write_tiny_safetensors(tmp_path))
    # <s>, the space, "a", then "bc", which merges before "ab".
    assert assets.run(tokenize, "-m", model, "-p", "abc", "--ids").strip() == "[1, 259, 260, 263]"


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"quantization_config": {}}, "quantised safetensors"),
        ({"rope_scaling": {"type": "yarn"}}, "yarn RoPE"),
        ({"num_hidden_layers": 2}, "lacks the weights of blk.1"),
        ({"hidden_size": None}, "no usable hidden_size"),
    ],
)
def test_what_would_convert_wrongly_is_refused(tmp_path, config, message):
    with pytest.raises(BadInput, match=message):
        converted(write_tiny_safetensors(tmp_path, **config))
    assert not list(tmp_path.glob("m.gguf*"))


def test_cut_weights_are_refused(tmp_path):
    os.truncate(write_tiny_safetensors(tmp_path) / "model.safetensors", 5000)
    with pytest.raises(BadInput, match="cut short"):
        converted(tmp_path)
