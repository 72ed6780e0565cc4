"""LoRA adapters in a plan: their keys, their flags, their memory and their warning."""

import pytest
from pydantic import ValidationError

from llamalift.errors import LlamaliftError
from llamalift.models.gguf.adapters import Update, adapter_shape
from llamalift.plan.model_options.adapters import other_base_warnings
from llamalift.plan.routes import bindings
from llamalift.plan.server.adapters import adapter_arguments
from llamalift.plan.sizing.memory import usage
from llamalift.spec.sections.model import ModelSpec
from llamalift.values.lock import LockedModel, ModelFile
from tests.support.plans import QWEN3_8B, plan

LISTS = "--lora-scaled FNAME:SCALE,...           path to LoRA adapter"
PAIRS = "--lora-scaled FNAME SCALE               path to LoRA adapter"
BINDINGS = {"install": "wheel"}


def adapted(source=QWEN3_8B.source, trained_on=""):
    """Qwen3 8B, with an adapter of 1,000 bytes in each layer and 7 on the embeddings."""
    updates = {f"blk.{n}.attn_q.weight": Update((4096, 4096), 1000) for n in range(36)}
    updates["token_embd.weight"] = Update((4096, 151936), 7)
    shape = adapter_shape(updates, architecture="qwen3", tensor_types="F32", trained_on=trained_on)
    file = ModelFile(path="a.gguf", size=36_500, sha256="a" * 64)
    lora = LockedModel(source="./a.gguf", files=(file,), shape=shape)
    files = (QWEN3_8B.files[0].model_copy(update={"path": "m.gguf"}),)
    return QWEN3_8B.model_copy(update={"source": source, "files": files, "lora": (lora,)})


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("./a", [("./a", 1)]),
        ({"source": "hf.co/a/b", "scale": "0.5"}, [("a/b", 0.5)]),
        (["./a", {"source": "./b", "scale": 1e-50}], [("./a", 1), ("./b", 0)]),
        *((off, []) for off in ("off", None, [])),
    ],
)
def test_the_key_takes_a_source_an_entry_or_a_list(written, read):
    assert [(a.source, a.scale) for a in ModelSpec(source="a/b", lora=written).lora] == read


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"lora": ["./a", "./a"]}, "listed twice"),
        ({"lora": [f"./{n}" for n in range(65)]}, "at most 64"),
        ({"lora": {"source": "./a", "scale": "nan"}}, "less than or equal to 100"),
        ({"lora": {"source": "./a", "base": "s3://b/config.json"}}, "write OWNER/REPO"),
        ({"extra_args": "--lora a.gguf"}, "set lora"),
    ],
)
def test_a_mistake_in_the_key_is_refused(keys, message):
    with pytest.raises(ValidationError, match=message):
        ModelSpec(source="a/b", **keys)


@pytest.mark.parametrize(
    ("usage", "words"),
    [
        (LISTS, ["--lora-scaled", '"/x,y/a:1.0",/b:-0.25']),
        (PAIRS, ["--lora-scaled", "/x,y/a", "1.0", "--lora-scaled", "/b", "-0.25"]),
    ],
)
def test_the_flag_follows_the_engines_help(usage, words):
    assert adapter_arguments(["/x,y/a", "/b"], [1.0, -0.25], usage, routed=False) == words


@pytest.mark.parametrize(
    ("path", "usage", "message"), [("/x:y/a", LISTS, "a colon"), ("/a", PAIRS, "router")]
)
def test_what_the_engine_cannot_be_told_is_refused(path, usage, message):
    with pytest.raises(LlamaliftError, match=message):
        adapter_arguments([path], [1.0], usage, routed=True)


def test_an_adapter_lies_with_the_layers_that_it_adapts():
    keys = {"gpu_layers": 31}
    bare = usage(plan(keys).models[0], [1, 1])
    whole = usage(plan({**keys, "lora": "./a.gguf"}, locked=adapted()).models[0], [1, 1])
    pairs = zip((*whole.gpus, whole.host), (*bare.gpus, bare.host), strict=True)
    assert [ours.weights - theirs.weights for ours, theirs in pairs] == [16_000, 14_000, 6007]


def test_the_bindings_get_one_adapter():
    planned = plan({"lora": "./a.gguf"}, locked=adapted(), engine=BINDINGS)
    (model,) = bindings.settings(planned, "/root", [], "")["models"]
    assert model["lora_path"] == f"/root/{planned.models[0].adapters[0].host_files()[0]['path']}"


@pytest.mark.parametrize("lora", [["./a", "./b"], {"source": "./a", "scale": 0.5}])
def test_the_bindings_are_refused_several_adapters_or_a_scale(lora):
    with pytest.raises(LlamaliftError, match="one adapter, at scale 1"):
        plan({"lora": lora}, engine=BINDINGS)


@pytest.mark.parametrize(
    ("trained_on", "source", "warns"),
    [
        ("Qwen/Qwen3-8B", "bartowski/Qwen_Qwen3-8B-GGUF:Q4_K_M", False),
        ("unsloth/llama-3-8b-Instruct-bnb-4bit", "./Meta-Llama-3-8B-Instruct.Q8_0.gguf", False),
        ("google/gemma-3-4b-it", "ggml-org/gemma-3-4b-it-GGUF", False),
        ("Qwen/Qwen3-8B", "./my-fine-tune", False),
        ("/data/checkpoint-500", "Qwen/Qwen3-8B-GGUF", False),
        ("Qwen/Qwen3-8B-Base", "Qwen/Qwen3-8B-GGUF", True),
        ("meta-llama/Llama-3.1-8B", "a/Llama-3.1-8B-Instruct-GGUF", True),
        ("meta-llama/Meta-Llama-3-8B", "a/Llama-3.1-8B-GGUF", True),
        ("Qwen/Qwen2.5-Coder-7B-Instruct", "Qwen/Qwen2.5-7B-Instruct-GGUF", True),
    ],
)
def test_a_base_of_another_name_is_warned_of(trained_on, source, warns):
    assert len(other_base_warnings(adapted(source, trained_on))) == warns
