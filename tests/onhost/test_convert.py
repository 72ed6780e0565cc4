"""llama.cpp's real scripts, run by the agent in a real environment."""

import json
import os
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from gguf import GGMLQuantizationType, GGUFReader

from llamalift.files import read_json, write_whole
from llamalift.onhost.convert import making
from llamalift.onhost.convert.failures import ConversionFailed
from llamalift.onhost.convert.results import find_result
from llamalift.onhost.convert.runner import correct_names
from llamalift.onhost.runtime.wire import HostError
from llamalift.values.progress import ignore
from tests.support import assets, converting

pytestmark = pytest.mark.exhaustive

# Of the classes that pass trust_remote_code=True, this one reads little else of a model.
TRUSTING = {
    "architectures": ["DreamModel"],
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "vocab_size": 8,
}


def convert(agent, folder, result="models/a/m.gguf", report=ignore, build=None, **order):
    """Convert the files of a folder, and return the result's path."""
    sources = {name: str(path) for name, path in converting.files_of(folder).items()}
    usual = dict.fromkeys(("extra", "float_type", "quantize", "is_adapter", "lacks_head"))
    agent.start(making.convert, name="convert", report=report)(
        order={**usual, "result": result, "name": "m", "sources": sources, **order},
        python=str(converting.python()),
        scripts=str(converting.scripts(build)),
        tools={},
    )
    return Path(agent.root, result)


def types_in(path):
    return {tensor.tensor_type for tensor in GGUFReader(path).tensors}


def write_safetensors(path, tensors):
    index, data = {}, b""
    for name, values in tensors.items():
        raw = values.astype("<f4").tobytes()
        span = [len(data), len(data) + len(raw)]
        index[name] = {"dtype": "F32", "shape": values.shape, "data_offsets": span}
        data += raw
    header = json.dumps(index).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + data)


@pytest.fixture
def trusting(tmp_path):
    """A model whose tokenizer is code of its own. That code makes the file `mark` beside it."""
    folder = tmp_path / "model"
    folder.mkdir()
    write_safetensors(folder / "model.safetensors", {"model.norm.weight": np.ones(32)})
    (folder / "config.json").write_text(json.dumps(TRUSTING))
    auto_map = {"AutoTokenizer": ["own.OwnTokenizer", None]}
    tokenizer = {"tokenizer_class": "OwnTokenizer", "auto_map": auto_map}
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer))
    (folder / "own.py").write_text(f"open({str(tmp_path / 'mark')!r}, 'w').close()\n")
    return folder


@pytest.mark.hosts
def test_a_models_own_code_is_not_run_even_if_it_lies_in_the_folder(agent, trusting, tmp_path):
    with pytest.raises(ConversionFailed, match="own code, which llamalift never runs"):
        convert(agent, trusting)
    assert not (tmp_path / "mark").exists()


def test_nor_is_code_that_it_names_in_the_users_own_hub_cache(
    agent, trusting, tmp_path, monkeypatch
):
    commit = "a" * 40
    cached = tmp_path / "hub/models--other--code"
    (cached / "snapshots" / commit).mkdir(parents=True)
    (trusting / "own.py").rename(cached / "snapshots" / commit / "own.py")
    write_whole(cached / "refs/main", commit)
    monkeypatch.setenv("HF_HUB_CACHE", str(cached.parent))
    config = trusting / "tokenizer_config.json"
    config.write_text(config.read_text().replace("own.Own", "other/code--own.Own"))
    with pytest.raises(ConversionFailed, match="own code, which llamalift never runs"):
        convert(agent, trusting)
    assert not (tmp_path / "mark").exists()


def test_an_older_builds_script_is_told_of_dense_modules(agent, tmp_path):
    folder = shutil.copytree(converting.model(converting.EMBEDDER), tmp_path / "model")
    (folder / "2_Dense").mkdir()
    (folder / "2_Dense/config.json").write_text("{}")
    made = convert(agent, folder, build=assets.OLDER_SOURCE.version)
    assert GGUFReader(made).fields["general.architecture"].contents() == "bert"
    log = Path(agent.root, "jobs/convert.log").read_text()
    assert "--sentence-transformers-dense-modules" in log


def test_the_script_by_itself_would_run_that_code(trusting, tmp_path):
    shutil.unpack_archive(converting.scripts(), tmp_path / "scripts")
    script = tmp_path / "scripts/convert_hf_to_gguf.py"
    offline = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hub")}
    with pytest.raises(AssertionError, match="OwnTokenizer"):
        assets.run(converting.python(), script, trusting, env=offline)
    assert (tmp_path / "mark").exists()


def test_a_killed_run_is_begun_anew_and_gives_the_same_bytes_anywhere(agent, tmp_path):
    def kill_the_operation(progress):
        if progress.text.startswith("converting"):
            state = read_json(Path(agent.root, "jobs/convert.json"))
            with suppress(ProcessLookupError):
                os.killpg(state["pid"], signal.SIGKILL)

    model = converting.model(converting.EMBEDDER)
    with pytest.raises(HostError, match="killed"):
        convert(agent, model, report=kill_the_operation)
    assert agent.call(find_result, "models/a/m.gguf") is None

    first = convert(agent, model)
    second = convert(agent, shutil.copytree(model, tmp_path / "copy"), "models/other/m.gguf")
    assert assets.sha256(first) == assets.sha256(second)
    assert not first.with_name("making").exists()
    assert types_in(first) == {GGMLQuantizationType.F16, GGMLQuantizationType.F32}


def test_weights_beyond_f16_stay_bf16(agent, tmp_path):
    folder = shutil.copytree(converting.model(converting.EMBEDDER), tmp_path / "model")
    weights = {"encoder.layer.0.output.dense.weight": np.full((32, 32), 1e6)}
    write_safetensors(folder / "model.safetensors", weights)
    assert types_in(convert(agent, folder)) == {GGMLQuantizationType.BF16}


def test_a_tokenizer_that_llama_cpp_does_not_know_is_explained(agent, tmp_path):
    folder = shutil.copytree(converting.model(converting.GPT2), tmp_path / "model")
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    del tokenizer["model"]["merges"][:2000]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    with pytest.raises(ConversionFailed, match=r"pre-tokenizer was not recognized.*base model's"):
        convert(agent, folder)


def test_an_adapter_is_converted_whose_base_was_quantised_for_training(agent, tmp_path):
    folder = tmp_path / "adapter"
    folder.mkdir()
    name = "base_model.model.model.layers.0.self_attn.v_proj"
    halves = {
        f"{name}.lora_A.weight": np.ones((4, 576)),
        f"{name}.lora_B.weight": np.ones((192, 4)),
    }
    write_safetensors(folder / "adapter_model.safetensors", halves)
    (folder / "adapter_config.json").write_text('{"lora_alpha": 8, "r": 4}')
    base = json.loads((assets.smollm2() / "config.json").read_text())
    base["quantization_config"] = {"quant_method": "bitsandbytes"}
    (tmp_path / "base.json").write_text(json.dumps(base))
    made = convert(agent, folder, is_adapter=True, extra=str(tmp_path / "base.json"))
    names = [tensor.name for tensor in GGUFReader(made).tensors]
    assert names == ["blk.0.attn_v.weight.lora_a", "blk.0.attn_v.weight.lora_b"]


def test_only_a_rerankers_pooler_and_gpt2s_masks_are_corrected():
    embedder = {"bert.pooler.dense.bias": 1, "h.0.attn.c_attn.bias": 2}
    assert correct_names({**embedder, "transformer.h.0.attn.bias": 3}) == embedder
    assert "classifier.dense.bias" in correct_names({**embedder, "classifier.weight": 3})
