"""Planning the conversion of a PEFT adapter. Nothing is converted here."""

import pytest

from llamalift.errors import BadInput
from llamalift.models.convert.script_choice import ScriptChoice
from llamalift.models.resolve import Resolver
from llamalift.spec.sections.model import ModelSpec
from llamalift.spec.stack import Mirrors
from llamalift.values.lock import LockedModel
from llamalift.values.progress import ignore
from tests.standins.scripts import write_repository
from tests.support.gguf.adapters import MODULES, RANK, write_base_config, write_peft
from tests.support.gguf.models import write_tiny_model, write_tiny_safetensors

NAMED = {"base_model_name_or_path": "./base"}


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    repository = write_repository(tmp_path_factory.mktemp("llama.cpp"), ["b12651"])
    return ScriptChoice(mirrors=Mirrors(llama_cpp=repository), named="b12651")


@pytest.fixture
def resolve(tmp_path, scripts):
    write_tiny_model(tmp_path / "m.gguf")
    write_base_config(tmp_path / "base")

    def resolve(locks=(), **keys):
        spec = ModelSpec(**{"source": "./m.gguf", "lora": "./peft", **keys})
        return Resolver(tmp_path, False, 5, ignore, scripts=scripts).resolve(spec, locks)

    return resolve


def test_a_folder_is_planned_with_its_two_files_and_its_bases_config(resolve, tmp_path):
    files = write_peft(tmp_path / "peft", **NAMED)
    (part,) = resolve(lora="./peft/adapter_model.safetensors").adapters
    assert part.locations == tuple(map(str, files.values()))
    assert part.extra_location == str(tmp_path / "base/config.json")
    assert (part.locked.recipe.kind, part.locked.file_name) == ("adapter", "peft.gguf")
    assert part.locked.shape.layer_bytes == ((128 + 256) * RANK * 4,) * 2


def test_a_folder_may_be_named_like_a_file(resolve, tmp_path):
    files = write_peft(tmp_path / "tuned.bin", **NAMED)
    assert resolve(lora="./tuned.bin").adapters[0].locations == tuple(map(str, files.values()))


def test_a_locked_repository_comes_back_with_no_request(hub, resolve, tmp_path):
    files = write_peft(tmp_path / "peft", base_model_name_or_path="a/base")
    hub.publish("a/peft", {f"last/{name}": path for name, path in files.items()})
    hub.publish("a/base", {"config.json": tmp_path / "base/config.json"})
    model = resolve(lora="a/peft/last")
    commit = model.adapters[0].locked.recipe.base_config.commit
    assert model.adapters[0].extra_location == f"{hub.url}/a/base/resolve/{commit}/config.json"
    hub.seen.clear()
    stored = LockedModel.model_validate_json(model.locked.model_dump_json())
    assert resolve([stored], lora="a/peft/last") == model
    assert hub.seen == []


def test_training_again_changes_what_is_served(resolve, tmp_path):
    write_peft(tmp_path / "peft", **NAMED)
    first = resolve()
    assert resolve([first.locked]) == first
    write_peft(tmp_path / "peft", seed=1, **NAMED)
    assert resolve([first.locked]).adapters[0].key != first.adapters[0].key


def test_the_config_of_a_model_in_safetensors_is_its_own(resolve, tmp_path):
    write_tiny_safetensors(tmp_path / "own")
    modules = {"model.layers.0.self_attn.k_proj": (16, 32)}
    write_peft(tmp_path / "peft", modules, base_model_name_or_path="/gone")
    assert resolve(source="./own").adapters[0].extra_location == str(tmp_path / "own/config.json")


def test_a_base_that_is_gone_is_given_by_the_key(resolve, tmp_path):
    write_peft(tmp_path / "peft", base_model_name_or_path="/gone")
    with pytest.raises(BadInput, match=r"(?s)/gone is not to be found here.*set base"):
        resolve()
    (part,) = resolve(lora={"source": "./peft", "base": "./base"}).adapters
    assert part.locked.recipe.base_config.source == "./base"


def test_an_adapter_on_the_hub_is_not_followed_to_a_folder_here(hub, resolve, tmp_path):
    hub.publish("a/peft", write_peft(tmp_path / "peft", **NAMED))
    with pytest.raises(BadInput, match="set base"):
        resolve(lora="a/peft")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"peft_type": "IA3"}, "of the type IA3"),
        ({"use_dora": True}, "no DoRA"),
        ({"use_rslora": True}, '"use_rslora": false and "lora_alpha": 16,'),
        ({"alpha_pattern": {"down_proj": 64}}, "one alpha for all"),
        ({"lora_alpha": None}, "no lora_alpha"),
        ({"init_lora_weights": "pissa_niter_4"}, "changes the base's own weights"),
        ({"fan_in_fan_out": True}, "would transpose"),
        ({"invocation_string": "<check>"}, "alora_invocation_tokens"),
        ({"others": {"lm_head.weight": (259, 128)}}, "holds lm_head.weight.*modules_to_save"),
        ({"others": {"model.norm.weight": (128,)}}, "holds model.norm.weight"),
        ({"others": {"lm_head.lora_A.weight": (0,)}}, "no two factors of one rank"),
        ({"modules": {}}, "adapts no tensor"),
        ({"modules": {"model.layers.0.mlp.up_proj": (512, 128)}}, "the model's is 128 x 256"),
        ({"modules": {"lm_head": (260, 128)}}, "output.weight for 128 x 260"),
    ],
)
def test_what_the_script_would_get_wrong_is_refused(resolve, tmp_path, options, message):
    write_peft(tmp_path / "peft", **NAMED, **options)
    with pytest.raises(BadInput, match=message):
        resolve()


def test_what_the_script_gets_right_or_leaves_out_is_taken(resolve, tmp_path):
    modules = MODULES | {"model.visual.blocks.9.attn.qkv": (8, 8), "lm_head": (259, 128)}
    others = {"lm_head.base_layer.weight": (259, 128)}
    write_peft(tmp_path / "peft", modules, others=others, rank_pattern={"x": 2}, **NAMED)
    shape = resolve().adapters[0].locked.shape
    assert (shape.layers, shape.vocabulary) == (2, 259)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architectures": ["Qwen2ForCausalLM"]}, "architecture is qwen2, and the model's llama"),
        ({"num_hidden_layers": 4}, "has 4 layers, and the model 2"),
        ({"hidden_size": 64}, "is 64 wide, and the model 128"),
        ({"num_attention_heads": 8}, "8 attention heads, and the model 4"),
    ],
)
def test_a_base_that_is_another_model_is_refused(resolve, tmp_path, changes, message):
    write_peft(tmp_path / "peft", **NAMED)
    write_base_config(tmp_path / "base", **changes)
    with pytest.raises(BadInput, match=message):
        resolve()


def test_a_pickle_is_never_read(resolve, tmp_path):
    weights = write_peft(tmp_path / "peft", **NAMED)["adapter_model.safetensors"]
    weights.rename(weights.with_suffix(".bin"))
    with pytest.raises(BadInput, match="a pickle"):
        resolve()


def test_a_trainers_folder_is_answered_with_its_checkpoints(resolve, tmp_path):
    write_peft(tmp_path / "peft/checkpoint-50", **NAMED)
    with pytest.raises(BadInput, match="Name one of its folders: checkpoint-50"):
        resolve()


@pytest.mark.parametrize("source", ["./peft", "a/peft"])
def test_an_adapter_as_the_model_is_told_where_it_goes(hub, resolve, tmp_path, source):
    hub.publish("a/peft", write_peft(tmp_path / "peft", base_model_name_or_path="a/base"))
    with pytest.raises(BadInput, match="Name its base, a/base, as source, and put this under lora"):
        resolve(source=source, lora=[])
