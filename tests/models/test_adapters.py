"""Finding GGUF adapters, and holding them against the model."""

from pathlib import Path

import pytest

from llamalift.errors import BadInput
from llamalift.models.resolve import FitTarget, Resolver
from llamalift.models.sources.model_list import with_listed
from llamalift.project.lockfile import list_changes
from llamalift.spec.sections.model import ModelSpec
from llamalift.spec.stack import Spec
from llamalift.values.facts import Capacity
from llamalift.values.lock import LockedModel, Resolved
from llamalift.values.progress import ignore
from tests.support.assets import sha256
from tests.support.gguf.adapters import TARGETS, write_adapter
from tests.support.gguf.hollow import write_hollow
from tests.support.gguf.models import write_tiny_model, write_tiny_safetensors

# 32 MiB, which is more than the cache of 256 tokens.
LARGE = {"blk.0.ffn_up.weight.lora_a": (2048, 1024), "blk.0.ffn_up.weight.lora_b": (3072, 2048)}


@pytest.fixture
def resolve(tmp_path):
    write_tiny_model(tmp_path / "m.gguf")
    write_adapter(tmp_path / "a.gguf")

    def resolve(locks=(), target=None, **keys):
        spec = ModelSpec(**{"source": "./m.gguf", **keys})
        return Resolver(tmp_path, False, 5, ignore).resolve(spec, locks, target)

    return resolve


def test_a_locked_adapter_comes_back_with_no_request(hub, resolve, tmp_path):
    hub.publish("a/base", {"m.gguf": tmp_path / "m.gguf"})
    hub.publish("a/lora", {"m-Q8_0.gguf": tmp_path / "m.gguf", "x.gguf": tmp_path / "a.gguf"})
    keys = {"source": "a/base", "lora": "a/lora"}
    model = resolve(**keys)
    assert [file.path for file in model.adapters[0].locked.files] == ["x.gguf"]
    hub.seen.clear()
    assert (
        resolve([LockedModel.model_validate_json(model.locked.model_dump_json())], **keys) == model
    )
    assert hub.seen == []


def test_an_adapter_at_an_address_is_found(hub, resolve, tmp_path):
    hub.publish("a/lora", {"a.gguf": tmp_path / "a.gguf"})
    lora = {
        "source": f"{hub.url}/a/lora/resolve/main/a.gguf",
        "sha256": sha256(tmp_path / "a.gguf"),
    }
    assert resolve(lora=lora).adapters[0].origin == "url"


@pytest.mark.exhaustive
def test_an_adapter_in_a_bucket_is_checked_where_it_lies(s3, resolve, tmp_path):
    wrong = write_adapter(tmp_path / "wrong.gguf", {"blk.0.attn_q": (64, 64)})
    for path in (tmp_path / "a.gguf", wrong):
        s3.upload_file(str(path), "team", path.name)
    assert resolve(lora="s3://team/a.gguf").adapters[0].origin == "s3"
    with pytest.raises(BadInput, match="made for another model"):
        resolve(lora="s3://team/wrong.gguf")


class Cluster:
    """The files of a folder, as the login node gives them."""

    def __init__(self, folder):
        self.folder = folder

    def size(self, path):
        return (self.folder / Path(path).name).stat().st_size

    def read(self, path, offset, length):
        return (self.folder / Path(path).name).read_bytes()[offset : offset + length]


def test_an_adapter_in_a_sites_list_lies_beside_the_list(resolve, tmp_path):
    (tmp_path / "list.yaml").write_text("models: {source: ./m.gguf, alias: it, lora: ./a.gguf}")
    slurm = {"scratch": "/s", "model_list": "cluster:/site/list.yaml"}
    spec = Spec(machine={"cloud": "slurm", "host": "login", "slurm": slurm}, models="list:it")
    cluster = Cluster(tmp_path)
    (model,) = with_listed(spec, tmp_path, cluster).models
    (part,) = Resolver(tmp_path, False, 5, ignore, cluster).resolve(model, ()).adapters
    assert (part.origin, part.locations) == ("cluster", ("/site/a.gguf",))


def test_a_locked_adapter_is_checked_again_on_another_model(resolve, tmp_path):
    locked = resolve(lora="./a.gguf").locked
    write_hollow(tmp_path / "m.gguf", "Qwen3-0.6B")
    with pytest.raises(BadInput, match="its architecture is llama, and the model's qwen3"):
        resolve([locked], lora="./a.gguf")


def test_the_lock_notices_another_file_and_not_another_scale(resolve, tmp_path):
    locked = Resolved(models=[resolve(lora="./a.gguf").locked])

    def changes(lora):
        return list_changes(locked, Resolved(models=[resolve(locked.models, lora=lora).locked]))

    assert changes({"source": "./a.gguf", "scale": 0.5}) == []
    write_adapter(tmp_path / "a.gguf", seed=1)
    assert changes("./a.gguf") == ["the adapter ./a.gguf is not as locked"]
    assert changes([]) == ["the adapter ./a.gguf is gone"]


def test_the_longest_context_leaves_room_for_an_adapter(resolve, tmp_path):
    write_hollow(tmp_path / "m.gguf", "Qwen3-0.6B")
    write_adapter(tmp_path / "a.gguf", architecture="qwen3", targets={}, others=LARGE)
    target = FitTarget("card", lambda: Capacity(name="card", gpu_mib=(4000,)))
    bare = resolve(target=target, context="max")
    assert resolve([bare.locked], target, context="max", lora="./a.gguf").context < bare.context


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"architecture": "qwen2"}, "its architecture is qwen2, and the model's llama"),
        ({"targets": {"blk.2.attn_q": (128, 128)}}, "it reaches 3 layers, and the model has 2"),
        (
            {"targets": {"blk.0.attn_qkv": (256, 128)}},
            "blk.0.attn_qkv.weight, which the model lacks",
        ),
        ({"targets": {"blk.1.attn_k": (128, 128)}}, "for 128 x 128, and the model's is 128 x 64"),
        ({"targets": {}}, "adapts no tensor"),
        ({"others": {"output.weight": (4, 4)}}, "output.weight, which is no LoRA factor"),
        ({"others": {"output.weight.lora_a": (4, 128)}}, "only one of the two factors"),
    ],
)
def test_an_adapter_that_llama_cpp_would_not_load_is_refused(resolve, tmp_path, options, message):
    write_adapter(tmp_path / "a.gguf", **options)
    with pytest.raises(BadInput, match=message):
        resolve(lora="./a.gguf")


def test_norms_and_both_tables_may_be_in_an_adapter(resolve, tmp_path):
    others = {"token_embd.weight.lora_a": (259, 4), "token_embd.weight.lora_b": (128, 4)}
    others["blk.0.attn_norm.weight"] = (128,)
    write_adapter(tmp_path / "a.gguf", TARGETS | {"output": (259, 128)}, others=others)
    assert resolve(lora="./a.gguf").adapters[0].locked.shape.input_bytes == (259 + 128) * 4 * 4


def test_a_table_that_serves_for_input_and_output_cannot_be_adapted(resolve, tmp_path):
    write_hollow(tmp_path / "m.gguf", "LFM2-1.2B")
    write_adapter(tmp_path / "a.gguf", {"output": (65536, 2048)}, architecture="lfm2")
    with pytest.raises(BadInput, match="one table for its input and its output"):
        resolve(lora="./a.gguf")


def test_an_adapter_is_held_against_safetensors_too(resolve, tmp_path):
    write_tiny_safetensors(tmp_path / "own")
    write_adapter(tmp_path / "a.gguf", {"blk.0.attn_k": (32, 32)})
    with pytest.raises(BadInput, match="for 32 x 32, and the model's is 32 x 16"):
        resolve(source="./own", lora="./a.gguf")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"source": "./b.gguf"}, "Name its base, a/base, as source, and put this under lora"),
        ({"source": "./only"}, "put this under lora"),
        ({"draft": "./a.gguf"}, "put this under lora"),
        ({"lora": "./m.gguf"}, "is not a LoRA adapter"),
        ({"lora": "./own"}, "holds no adapter"),
        ({"lora": "./"}, "has several adapters: a.gguf, b.gguf"),
        ({"lora": ["./a.gguf", "./only"]}, "are the same file"),
        ({"lora": {"source": "./a.gguf", "base": "a/b"}}, "only for converting a PEFT adapter"),
    ],
)
def test_a_file_in_the_wrong_role_is_refused(resolve, tmp_path, keys, message):
    write_tiny_safetensors(tmp_path / "own")
    (tmp_path / "only").mkdir()
    write_adapter(tmp_path / "only/a.gguf")
    write_adapter(tmp_path / "b.gguf", seed=1, base="a/base")
    with pytest.raises(BadInput, match=message):
        resolve(**keys)
