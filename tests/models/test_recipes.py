"""Planning a conversion: what is locked, by which scripts, and what is refused."""

import json
import shutil

import gguf
import numpy as np
import pytest

from llamalift.errors import BadInput
from llamalift.models.convert import checkpoints
from llamalift.models.convert.script_sources import ScriptsUnavailable
from llamalift.models.finder import list_auto_choices
from llamalift.plan.part import is_made_on_machine
from llamalift.planner.planning import StackPlanner, resolved_by
from llamalift.planner.warnings import list_warnings
from llamalift.project.lockfile import list_changes, read_lock, write_lock
from llamalift.project.project import Project
from llamalift.spec.source import parse_source
from llamalift.spec.stack import Spec
from llamalift.targets.protocol import require_models_reachable
from llamalift.values.intent import Intent
from llamalift.values.lock import Lock, Resolved
from tests.standins.hub import TOKEN
from tests.standins.scripts import write_repository
from tests.support.gguf.hollow import write_hollow
from tests.support.gguf.models import write_tiny_model, write_tiny_safetensors
from tests.support.user import NOWHERE

QWEN2 = {"architectures": ["Qwen2ForCausalLM"]}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return write_repository(tmp_path_factory.mktemp("llama.cpp"))


@pytest.fixture
def plan(tmp_path, repository):
    def plan(model, locked=None, *, cloud="lambda", mirror=repository, **engine):
        mirrors = {"llama_cpp": mirror, "pypi": NOWHERE, "conda": NOWHERE}
        spec = Spec(machine={"cloud": cloud}, engine=engine, models=model, mirrors=mirrors)
        planner = StackPlanner(Project(tmp_path), Intent(), commit=True)
        return planner.make_plan(spec, resolved_by(locked) if locked else Resolved())

    return plan


@pytest.fixture
def tuned(tmp_path):
    return write_tiny_safetensors(tmp_path / "tuned", **QWEN2)


def publish(hub, folder):
    hub.publish("a/b", {path.name: path for path in folder.iterdir()})


def recipe(plan):
    return plan.models[0].locked.recipe


def write_imatrix(path, layers=1, width=32):
    writer = gguf.GGUFWriter(path, "")
    writer.add_type("imatrix")
    for layer in range(layers):
        writer.add_tensor(f"blk.{layer}.attn_q.weight.in_sum2", np.ones((1, width), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def test_a_folder_is_sized_and_named_without_being_converted(plan, tuned):
    (model,) = plan("./tuned").models
    assert (model.alias, model.locked.shape.architecture) == ("tuned", "qwen2")
    assert model.locked.file_name == "tuned.gguf"


def test_only_what_the_script_reads_is_locked(plan, tuned):
    (tuned / "1_Pooling").mkdir()
    (tuned / "checkpoint-500").mkdir()
    others = "modeling.py optimizer.pt training_args.bin data.json checkpoint-500/config.json"
    for name in ["README.md", "1_Pooling/config.json", "._config.json", *others.split()]:
        (tuned / name).write_text("{}")
    assert [file.path for file in plan("./tuned").models[0].locked.files] == [
        "model.safetensors",
        "1_Pooling/config.json",
        "README.md",
        "config.json",
        "tokenizer.json",
        "tokenizer_config.json",
    ]


@pytest.mark.parametrize(
    ("engine", "build"),
    [({}, "b12182"), ({"install": "source"}, "b12651"), ({"version": "b11312"}, "b11312")],
)
def test_the_scripts_are_those_of_the_engines_build(plan, tuned, engine, build):
    assert recipe(plan("./tuned", **engine)).scripts.build == build


def test_a_route_whose_scripts_lack_the_architecture_is_passed_over(plan, tmp_path):
    write_tiny_safetensors(tmp_path / "new", architectures=["Qwen3ForCausalLM"])
    assert recipe(plan("./new")).scripts.build == "b12651"


def test_an_architecture_that_the_script_lacks_is_refused(plan, hub, tmp_path):
    publish(hub, write_tiny_safetensors(tmp_path / "new", architectures=["Qwen3ForCausalLM"]))
    with pytest.raises(BadInput, match=r"Qwen3ForCausalLM, .* b11312 lacks.*engine\.version"):
        plan("a/b", version="b11312")
    assert hub.cdn.seen == []


def test_what_converts_and_cannot_be_served_is_refused(plan, tmp_path):
    write_tiny_safetensors(tmp_path / "dream", architectures=["DreamForCausalLM"])
    with pytest.raises(BadInput, match="diffusion model"):
        plan("./dream")


def test_other_scripts_stand_in_with_a_warning(plan, tuned, tmp_path):
    planned = plan("./tuned", mirror=write_repository(tmp_path / "old", ["b11312"]))
    assert (recipe(planned).scripts.build, recipe(planned).scripts.instead_of) == (
        "b11312",
        "b12182",
    )
    warnings = list_warnings(Project(tmp_path), planned, shared_state=True)
    assert any("engine's own build, b12182" in warning for warning in warnings)


def test_a_locked_repository_is_planned_with_no_request(plan, hub, tuned):
    publish(hub, tuned)
    first = plan("a/b")
    hub.seen.clear()
    assert plan("a/b", first, mirror=NOWHERE).models == first.models
    assert hub.seen == []


def test_another_type_keeps_the_locked_commit(plan, hub, tuned):
    publish(hub, tuned)
    first = plan("a/b")
    (tuned / "README.md").write_text("later")
    publish(hub, tuned)
    second = plan({"source": "a/b", "quantize": "q8_0"}, first)
    assert second.models[0].locked.commit == first.models[0].locked.commit
    assert second.server_digest() != first.server_digest()
    assert list_changes(resolved_by(first), resolved_by(second)) == ["a/b is not as locked"]


def test_another_engine_gets_its_own_scripts(plan, tuned):
    assert recipe(plan("./tuned", plan("./tuned"), version="b12651")).scripts.build == "b12651"


def test_a_folder_that_is_trained_further_is_another_model(plan, tuned):
    first = plan("./tuned")
    weights = tuned / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-2] + b"\x01\x02")
    assert plan("./tuned", first).models[0].main.key != first.models[0].main.key


def test_a_copy_of_the_project_plans_the_same(plan, tuned, tmp_path):
    first = plan("./tuned")
    shutil.move(tuned, tmp_path / "away")
    shutil.copytree(tmp_path / "away", tuned, copy_function=shutil.copy)
    assert plan("./tuned", first).server_digest() == first.server_digest()


def test_a_tag_on_safetensors_is_the_type_to_make(plan, hub, tuned):
    publish(hub, tuned)
    first = plan("a/b:q8_0")
    assert recipe(first).quantize == "Q8_0"
    assert plan("a/b:q8_0", first, mirror=NOWHERE).models == first.models


def test_auto_does_not_choose_among_safetensors(hub, tuned):
    publish(hub, tuned)
    with pytest.raises(BadInput, match="holds safetensors and no GGUF file"):
        list(list_auto_choices("a/b:auto", parse_source("a/b:auto"), None))


@pytest.mark.parametrize(("source", "on_machine"), [("a/b", True), ("./tuned", False)])
def test_the_machine_converts_where_that_spares_an_upload(plan, hub, tuned, source, on_machine):
    publish(hub, tuned)
    planned = plan(source)
    assert is_made_on_machine(planned.models[0].main, planned.machine) is on_machine


class TestWhichConverter:
    @pytest.fixture(autouse=True)
    def llama(self, hub, tmp_path):
        publish(hub, write_tiny_safetensors(tmp_path / "llama"))

    def test_a_small_llama_needs_no_scripts(self, plan):
        assert recipe(plan("a/b", mirror=NOWHERE)) is None

    def test_a_large_llama_is_left_to_the_machine(self, plan, monkeypatch):
        monkeypatch.setattr(checkpoints, "MAX_SMALL_UPLOAD", 1000)
        assert recipe(plan("a/b")).scripts

    def test_a_locked_llama_stays_with_the_small_converter(self, plan, monkeypatch):
        first = plan("a/b")
        shutil.rmtree(first.models[0].locations[0].rpartition("/")[0])
        monkeypatch.setattr(checkpoints, "MAX_SMALL_UPLOAD", 1000)
        assert plan("a/b", first).models == first.models

    def test_a_llama_that_the_small_converter_cannot_take(self, plan, tmp_path):
        write_tiny_safetensors(tmp_path / "yarn", rope_scaling={"rope_type": "yarn", "factor": 4})
        assert recipe(plan("./yarn")).scripts


def test_a_16_bit_gguf_is_only_quantised(plan, tmp_path):
    path = write_hollow(tmp_path / "big-F16.gguf", "Qwen3-8B", matrices="F16")
    spec = Spec(machine={"cloud": "lambda"}, models={"source": str(path), "quantize": "Q4_K_M"})
    planned = StackPlanner(Project(tmp_path), Intent(), commit=False).make_plan(spec, Resolved())
    assert (recipe(planned).scripts, recipe(planned).result) == (None, "big-Q4_K_M.gguf")
    # Qwen's own Q4_K_M of this model has 5.03 GB.
    assert planned.models[0].size == pytest.approx(5.03e9, rel=0.01)


def test_a_quantised_gguf_is_not_quantised_again(plan, tmp_path):
    path = write_hollow(tmp_path / "m.gguf", "Qwen3-8B")
    spec = Spec(machine={"cloud": "lambda"}, models={"source": str(path), "quantize": "Q2_K"})
    with pytest.raises(BadInput, match="quantised already"):
        StackPlanner(Project(tmp_path), Intent(), commit=False).make_plan(spec, Resolved())


def test_an_edited_importance_matrix_makes_another_file(plan, tuned, tmp_path):
    model = {"source": "./tuned", "quantize": "IQ2_M", "imatrix": "imatrix.gguf"}
    path = write_imatrix(tmp_path / "imatrix.gguf")
    first = plan(model)
    path.write_bytes(path.read_bytes()[:-4] + b"\x00\x00\x00\x40")
    assert plan(model, first).models[0].main.key != first.models[0].main.key


def test_an_importance_matrix_on_the_hub_is_locked(plan, hub, tuned, tmp_path):
    hub.publish("c/d", {"imatrix.gguf": write_imatrix(tmp_path / "i.gguf")})
    model = {"source": "./tuned", "quantize": "Q4_0", "imatrix": "c/d/imatrix.gguf"}
    first = plan(model)
    hub.seen.clear()
    assert plan(model, first).models == first.models
    assert hub.seen == []
    assert recipe(first).imatrix.commit in first.models[0].extra_location


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"quantize": "IQ2_M"}, "IQ2_M needs an importance matrix"),
        ({"imatrix": "./other.gguf"}, "Set quantize"),
        ({"quantize": "Q4_0", "imatrix": "./lost.gguf"}, "there is no file"),
        ({"quantize": "Q4_0", "imatrix": "./model.gguf"}, "not an importance matrix"),
        ({"quantize": "Q4_0", "imatrix": "./tuned/config.json"}, "not an importance matrix"),
        ({"quantize": "Q4_0", "imatrix": "./other.gguf"}, "made for another model"),
    ],
)
def test_a_matrix_that_cannot_work_is_refused(plan, tuned, tmp_path, keys, message):
    write_imatrix(tmp_path / "other.gguf", width=64)
    write_tiny_model(tmp_path / "model.gguf")
    with pytest.raises(BadInput, match=message):
        plan({"source": "./tuned", **keys})


def _lose_a_shard(folder):
    index = {"weight_map": {"a": "model.safetensors", "b": "model-2.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def _code_the_tokenizer(folder):
    (folder / "tokenizer.json").rename(folder / "qwen.tiktoken")
    settings = {"auto_map": {"AutoTokenizer": ["tokenization_qwen.QWenTokenizer", None]}}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def _pickle(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (_lose_a_shard, r"lacks model-2\.safetensors"),
        (_pickle, "pickles"),
        (_code_the_tokenizer, "code of its own"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "holds no tokenizer"),
        (lambda folder: (folder / "config.json").unlink(), r"no readable config\.json"),
        (lambda folder: (folder / "config.json").write_text("{"), r"no readable config\.json"),
    ],
)
def test_an_incomplete_folder_is_refused(plan, tuned, damage, message):
    damage(tuned)
    with pytest.raises(BadInput, match=message):
        plan("./tuned")


def test_an_empty_file_in_the_repository_is_no_obstacle(plan, hub, tuned):
    (tuned / "README.md").touch()
    publish(hub, tuned)
    planned = plan("a/b")
    require_models_reachable(planned)
    assert 0 in [file.size for file in planned.models[0].locked.files]


def test_locked_scripts_that_cannot_be_fetched_are_refused_before_renting(plan, hub, tuned):
    publish(hub, tuned)
    in_a_clone = plan("a/b", plan("a/b", install="source"), install="source", mirror=NOWHERE)
    with pytest.raises(ScriptsUnavailable, match="git cannot fetch b12651"):
        require_models_reachable(in_a_clone)


def test_a_locked_matrix_that_needs_a_token_is_refused_before_renting(
    plan, hub, tuned, tmp_path, monkeypatch
):
    publish(hub, tuned)
    hub.publish("c/d", {"i.gguf": write_imatrix(tmp_path / "i.gguf")}, gated=True)
    model = {"source": "a/b", "quantize": "Q4_0", "imatrix": "c/d/i.gguf"}
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    locked = plan(model)
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(BadInput, match="c/d is gated"):
        require_models_reachable(plan(model, locked))


@pytest.mark.parametrize("name", ["../../../x.safetensors", "/x.safetensors", "x\0.safetensors"])
def test_a_listed_file_outside_its_repository_is_not_taken(plan, hub, tuned, name):
    index = tuned / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"a": name}}))
    files = {path.name: path for path in tuned.iterdir()}
    hub.publish("a/b", {**files, name: tuned / "model.safetensors"})
    with pytest.raises(BadInput, match=r"a/b lacks .*x.*, which"):
        plan("a/b")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"b.gguf"', '"../../.profile"'),
        ('"path": "config.json"', '"path": "../../../config.json"'),
        ('"path": "config.json"', '"path": "/config.json"'),
        ('"build": "b12182"', '"build": "../../b12182"'),
        ('"ram_bytes": ', '"ram_bytes": ' + "9" * 400),
    ],
    ids=["result", "above", "absolute", "build", "size"],
)
def test_a_lock_whose_recipe_leaves_its_folder_is_damaged(plan, hub, tuned, tmp_path, old, new):
    publish(hub, tuned)
    path = tmp_path / "lock.json"
    write_lock(path, Lock(resolved=resolved_by(plan("a/b"))))
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(BadInput, match="is damaged"):
        read_lock(path)


def test_entries_that_differ_only_in_their_matrix_keep_their_own_locks(plan, hub, tuned, tmp_path):
    matrix = {"i.gguf": write_imatrix(tmp_path / "i.gguf")}
    hub.publish("c/d", matrix)
    plain = {"source": "./tuned", "quantize": "Q4_0", "alias": "plain"}
    models = [plain, {**plain, "alias": "guided", "imatrix": "c/d/i.gguf"}]
    first = plan(models)
    hub.publish("c/d", matrix)
    assert resolved_by(plan(models, first)) == resolved_by(first)
