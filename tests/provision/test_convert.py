"""Carrying a recipe out, with a real agent and a real llama-quantize, on a tiny GGUF file."""

import pytest

from llamalift.errors import BadInput, LlamaliftError
from llamalift.folders import local_cache_folder
from llamalift.onhost.convert.failures import ConversionFailed, explain_failure
from llamalift.onhost.download.checked_file import CheckedFile
from llamalift.onhost.install.engine import choose_engine
from llamalift.plan.routes.quantizer import FROM_CONDA, OWN, describe_quantizer
from llamalift.project.lockfile import write_lock
from llamalift.provision.context import StepContext
from llamalift.provision.convert import steps
from llamalift.provision.convert.environments import converter_specs
from llamalift.provision.convert.request import EarlyRequest
from llamalift.provision.deploy import make_models
from llamalift.provision.engine.builds import build_with
from llamalift.provision.engine.quantizer import require_quantizes
from llamalift.provision.routes.selection import choose_for
from llamalift.provision.scheduler import known_error_in
from llamalift.provision.steps.models import bring_models
from llamalift.remote.agent import Agent
from llamalift.remote.host import LocalHost
from llamalift.storage.results import FolderResults, has_result
from llamalift.transfer.made_shapes import with_real_shapes
from llamalift.values.catalog.builds import FIRST_WITH_ARCHITECTURE
from llamalift.values.lock import Lock, LockedScripts, MadeFile, ModelFile, Observed, Recipe
from llamalift.values.progress import ignore
from tests.standins.files import Files
from tests.support import assets
from tests.support.gguf.models import write_tiny_model
from tests.support.plans import QWEN3_8B, facts, plan

SCRIPTS = LockedScripts(build="b12651", sha256="0" * 64)
NEW_ARCHITECTURE = max(FIRST_WITH_ARCHITECTURE, key=FIRST_WITH_ARCHITECTURE.get)


class OtherHost(LocalHost):
    """A host that shares no files with this computer, as far as the steps can tell."""

    is_local = False


def made_plan(recipe, origin="hub", locations=("/m",), files=QWEN3_8B.files, **sections):
    """Return the plan of a model that has this recipe."""
    usual = plan(**sections)
    locked = QWEN3_8B.model_copy(update={"recipe": recipe, "files": files, "converted": True})
    model = usual.models[0].changed(locked=locked, origin=origin, locations=locations)
    return usual.model_copy(update={"models": (model,)})


@pytest.fixture
def web(tmp_path):
    (tmp_path / "served").mkdir()
    write_tiny_model(tmp_path / "served/tiny.gguf", shards=2)
    with Files("127.0.0.1", {"m": tmp_path / "served"}) as web:
        yield web


@pytest.fixture
def new_host(web, tmp_path):
    """Return a function that gives a set-up of a fresh host, which is to quantise a split model."""
    paths = sorted(web.folders["m"].iterdir())
    files = tuple(
        ModelFile(path=path.name, size=path.stat().st_size, sha256=assets.sha256(path))
        for path in paths
    )
    urls = tuple(f"{web.url}/m/{path.name}" for path in paths)
    folders = (tmp_path / f"host {number}" for number in range(9))

    def new_host(locked=None, *, strict=False, origin="url", **sections):
        recipe = Recipe(result="tiny-Q8_0.gguf", quantize="Q8_0")
        planned = made_plan(recipe, origin, urls, files, **sections)
        small = QWEN3_8B.shape.model_copy(update={"layer_bytes": (1,)})
        model = planned.models[0]
        model = model.changed(locked=model.locked.model_copy(update={"shape": small}))
        agent = Agent(OtherHost(), "test", folder=str(next(folders)))
        agent.install()
        agent.call(choose_engine, {"kind": "program", "path": str(assets.conda_server())})
        planned = planned.model_copy(update={"models": (model,)})
        context = StepContext(planned, agent, "", None, locked or Observed(), choose_for, strict)
        context.load_facts()
        return context

    return new_host


def set_up(context):
    """Run the steps that bear on a recipe, and return what they say."""
    said = [bring_models(context, ignore).text]
    if steps.needs_quantize(context):
        said.append(steps.quantize_models(context, ignore).text)
    if steps.needs_store(context):
        said.append(steps.store_results(context, ignore).text)
    return "\n".join(said)


def test_a_split_model_is_quantised_and_a_rebuild_fetches_only_the_result(new_host, web, tmp_path):
    first = new_host()
    assert f"quantised to Q8_0 by {OWN}" in set_up(first)
    part = first.plan.models[0].main
    (folder,) = (tmp_path / "host 0/models").iterdir()
    kept = sorted(path.name for path in folder.iterdir())
    assert kept == ["manifest.json", "tiny-Q8_0.gguf", "tiny-Q8_0.gguf.verified"]
    assert "Q8_0" in with_real_shapes(first.agent, first.plan.models[0]).locked.shape.tensor_types

    web.seen.clear()
    second = new_host(Observed(**first.observed), strict=True)
    assert has_result(second.plan, part)
    assert not steps.needs_converter(second)
    assert "restored from your cache folder" in set_up(second)
    assert web.seen == []
    made = assets.sha256(tmp_path / "host 1" / part.path_on_host)
    assert second.observed["results"][part.key].sha256 == made


@pytest.mark.hosts
def test_a_damaged_result_is_made_again_with_the_same_bytes(new_host):
    first = new_host()
    set_up(first)
    part = first.plan.models[0].main
    manifest = FolderResults().find(part)
    cached = CheckedFile.under(local_cache_folder(), manifest.host_file(part))
    cached.path.write_bytes(bytes(manifest.size))
    cached.mark_verified()  # as if the disk had changed it unseen

    said = set_up(new_host(Observed(**first.observed), strict=True))
    assert "the copy in your cache folder was damaged" in said
    assert assets.sha256(local_cache_folder() / part.path_on_host) == manifest.sha256


@pytest.mark.hosts
def test_another_result_than_the_locked_one_is_a_warning_or_with_locked_an_error(new_host):
    key = new_host().plan.models[0].main.key
    locked = Observed(results={key: MadeFile(size=1, sha256="f" * 64)})
    with pytest.raises(LlamaliftError, match="locked ffffffffffff, and --locked allows no"):
        set_up(new_host(locked, strict=True))
    assert not local_cache_folder().exists()
    assert "warning: other tools" in set_up(new_host(locked))


def test_a_bucket_keeps_the_result_and_a_damaged_copy_is_replaced(new_host, s3):
    def set_up_anew():
        return set_up(new_host(cache="s3://team/ours"))

    assert "saved what was made in s3://team/ours" in set_up_anew()
    assert "restored from s3://team/ours" in set_up_anew()
    (stored,) = (
        each for each in s3.list_objects(Bucket="team")["Contents"] if "gguf" in each["Key"]
    )
    s3.put_object(Bucket="team", Key=stored["Key"], Body=bytes(stored["Size"]))
    said = set_up_anew()
    assert "was damaged, so it is made again" in said
    assert "saved what was made" in said


def test_a_stack_that_keeps_no_builds_keeps_no_result(new_host):
    assert not steps.needs_store(new_host(cache={"builds": False}))


def test_a_full_disk_is_refused_before_the_download(new_host, web):
    context = new_host()
    model = context.plan.models[0]
    huge = model.locked.recipe.model_copy(update={"scratch_bytes": 10**15})
    model = model.changed(locked=model.locked.model_copy(update={"recipe": huge}))
    context.plan = context.plan.model_copy(update={"models": (model,)})
    with pytest.raises(LlamaliftError, match=r"tiny-Q8_0\.gguf needs about .* on the host's disk"):
        set_up(context)
    assert web.seen == []


def test_a_cached_result_that_is_not_the_locked_one_is_refused_before_renting(new_host, tmp_path):
    context = new_host()
    set_up(context)
    results = {context.plan.models[0].main.key: MadeFile(size=1, sha256="f" * 64)}
    path = tmp_path / "lock.json"
    write_lock(path, Lock(observed=Observed(results=results)))
    request = EarlyRequest(plan=context.plan, lock_file=path, locked=True, report=ignore)
    with pytest.raises(LlamaliftError, match="locked ffffffffffff, and --locked allows no"):
        make_models(request)


def test_nothing_is_made_ahead_that_the_machine_makes(new_host):
    request = EarlyRequest(plan=new_host().plan, lock_file=None, locked=False, report=ignore)
    assert make_models(request) == []


@pytest.mark.parametrize(
    ("origin", "engine", "route", "words"),
    [
        ("hub", {}, "prebuilt", OWN),
        ("hub", {}, "docker", FROM_CONDA),
        ("hub", {}, None, f"{OWN}, or with install docker conda-forge's"),
        ("hub", {"server": "llama-cpp-python"}, "source", FROM_CONDA),
        ("file", {}, "source", FROM_CONDA),
        (
            "hub",
            {"path": "/a"},
            None,
            "the llama-quantize beside engine.path, or else conda-forge's",
        ),
    ],
)
def test_the_plan_says_where_the_quantiser_comes_from(origin, engine, route, words):
    planned = made_plan(Recipe(result="m.gguf", quantize="Q4_K_M"), origin, engine=engine)
    assert describe_quantizer(planned, planned.models[0].main, route) == words


def test_the_script_writes_a_float_type_itself():
    planned = made_plan(Recipe(result="m.gguf", scripts=SCRIPTS, quantize="BF16"))
    assert describe_quantizer(planned, planned.models[0].main, "docker") is None


def test_only_a_stack_that_quantises_compiles_the_tool():
    def build_of(planned):
        context = StepContext(planned, None, "", None, Observed(), choose_for, _facts=facts())
        return build_with(context, "12.8")

    usual = build_of(plan())
    assert build_of(made_plan(Recipe(result="m.gguf", scripts=SCRIPTS))) == usual
    quantising = build_of(made_plan(Recipe(result="m.gguf", quantize="Q4_K_M")))
    assert (usual.tools, quantising.tools) == ([], ["llama-quantize"])


def test_a_quantiser_that_is_older_than_the_architecture_is_refused():
    shape = QWEN3_8B.shape.model_copy(update={"architecture": NEW_ARCHITECTURE})
    part = plan().models[0].changed(locked=QWEN3_8B.model_copy(update={"shape": shape})).main
    with pytest.raises(BadInput, match=f"b9222, which lacks the architecture {NEW_ARCHITECTURE}"):
        require_quantizes(part, 9222)


def test_the_environment_follows_the_scripts_requirements():
    specs = converter_specs(
        [
            'numpy~=2.2.6; python_version < "3.14"',
            'numpy~=2.5.4; python_version >= "3.14"',
            "transformers >= 4.57.1, <5  # a comment",
            "git+https://example.com/sentencepiece",
            "torch==2.11.0",
        ]
    )
    assert {"numpy ~=2.2.6", "transformers >=4.57.1,<5", "sentencepiece *"} <= set(specs)
    assert "pytorch-cpu >=2.6" in specs


@pytest.mark.parametrize(
    ("code", "last_line", "advice"),
    [
        (1, "NotImplementedError: BPE pre-tokenizer was not recognized - update", "base model's"),
        (-9, "INFO:hf-to-gguf:Set model tokenizer", "more RAM"),
        (1, "OSError: 4096 requested and 12 written", "The disk is full"),
        (1, "ModuleNotFoundError: No module named 'mistral_common'", "converter lacks"),
        (1, "llama_model_quantize: failed to quantize: Missing importance matrix", "Set imatrix"),
        (1, "KeyError: 'n_ctx'", "is a whole model"),
    ],
)
def test_a_failure_has_a_remedy(code, last_line, advice):
    output = ["INFO: imatrix", last_line, "main: failed to quantize model from 'in/a.gguf'"]
    assert advice in explain_failure("tool", "m", code, output, is_disk_full=False).remedy


def test_a_failure_gets_no_advice_that_is_meant_for_a_server():
    context = StepContext(plan(), None, "", None, Observed(), choose_for)
    assert known_error_in(context, ConversionFailed("It failed.", "out of memory\nKilled")) is None
