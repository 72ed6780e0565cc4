"""From `template`, `sampling`, `reasoning` and generation_config.json to the server's flags."""

import json

import pytest

from llamalift.errors import BadInput
from llamalift.models.convert import checkpoints
from llamalift.plan.model_options.answers import Answers, why_engine_lacks
from llamalift.plan.plan import Plan
from llamalift.plan.server import router
from llamalift.plan.server.arguments import server_arguments
from llamalift.planner.planning import StackPlanner, plan_stack
from llamalift.project.lockfile import read_lock
from llamalift.project.project import Project
from llamalift.proof.log import Load, ServerRun
from llamalift.proof.settings import WantedSettings, settings_problem
from llamalift.spec.stack import Spec
from llamalift.values.intent import Intent
from llamalift.values.lock import Resolved
from tests.support.gguf.models import write_tiny_safetensors

OLD = "--device --kv-unified --reasoning-budget chatml, llama3"
NEW = f"{OLD} --reasoning --no-jinja"
ADVICE = {"temperature": 0.3, "top_p": 0.7, "repetition_penalty": 1.1, "eos_token_id": 2}
AS_FLAGS = "--temp 0.3 --top-p 0.7 --repeat-penalty 1.1"


def planned(user, models, *, engine=None, commit=False, locked=False):
    """Plan a stack whose `models` are this YAML."""
    text = f"machine: {{cloud: local}}\nengine: {engine or '{install: conda}'}\nmodels: {models}\n"
    (user.project / "stacks/dev.yaml").write_text(text)
    return plan_stack(Project(user.project), "dev", intent=Intent(locked=locked), commit=commit)


def own_flags(plan, usage=NEW):
    """Return those that follow the flags which every server gets."""
    return " ".join(server_arguments(plan, "/r", [], usage)).partition("-v f16")[2].strip()


@pytest.mark.parametrize(
    ("keys", "usage", "flags"),
    [
        (
            "sampling: {temperature: .6, top_k: 20, seed: -1}",
            NEW,
            "--temp 0.6 --top-k 20 --seed -1",
        ),
        ("sampling: {Top-P: 1, repetition_penalty: 1.05}", NEW, "--top-p 1 --repeat-penalty 1.05"),
        ("sampling: {temp: 0}, extra_args: --top-k 9", NEW, "--temp 0 --top-k 9"),
        ("reasoning: off", NEW, "--jinja --reasoning off"),
        ("reasoning: False", NEW, "--jinja --reasoning off"),
        ("reasoning: on", NEW, "--jinja --reasoning on"),
        ("reasoning: auto", NEW, ""),
        ("reasoning: 2k", NEW, "--jinja --reasoning on --reasoning-budget 2048"),
        ("reasoning: 0", NEW, "--jinja --reasoning off --reasoning-budget 0"),
        ("reasoning: off", OLD, "--jinja --reasoning-budget 0"),
        ("reasoning: on", OLD, "--jinja --reasoning-budget -1"),
        ("template: ChatML", NEW, "--chat-template chatml"),
        ("template: llama3", NEW, "--no-jinja --chat-template llama3"),
        ("template: llama3", OLD, "--chat-template llama3"),
        ("template: 'host:/opt/a.jinja'", NEW, "--jinja --chat-template-file /opt/a.jinja"),
    ],
)
def test_a_key_becomes_the_flags_of_the_build(user, keys, usage, flags):
    assert own_flags(planned(user, f"{{source: ./tiny.gguf, {keys}}}"), usage) == flags


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("sampling: {top_p: 95}", "sampling.top_p: 95 should be less than or equal to 1"),
        ("sampling: {temperature: nan}", "sampling.temperature: nan should be"),
        ("sampling: {temperature: '0,6'}", "0,6 is ambiguous"),
        ("sampling: {temprature: 1}", "Did you mean temperature"),
        ("sampling: {temp: 1, temperature: 0}", "temperature is set twice"),
        ("reasoning: high", "Write off, on, or a budget"),
        ("template: lama3", "Did you mean llama3"),
        ("template: '{{ messages }}'", "name a file here"),
        ("template: llama3, tools: true", "the built-in llama3 has no place for tools"),
        ("template: llama3, reasoning: off", "has no place for reasoning"),
        ("template: llama3, extra_args: --jinja", "would misread the template"),
        ("template: chatml, extra_args: --chat-template gemma", "the key template set the same"),
        ("sampling: {top_k: 1}, extra_args: --top_k=2", "the key sampling.top_k set the same"),
        ("reasoning: 0, extra_args: --reasoning-budget 9", "the key reasoning set the same"),
        ("embedding: true, reasoning: off", "models.reasoning: an embedding model generates no"),
        ("embedding: true, sampling: {seed: 1}", "models.sampling: an embedding model"),
    ],
)
def test_what_cannot_work_is_refused_at_its_line(user, keys, words):
    with pytest.raises(BadInput, match=f"dev.yaml:3: .*{words}"):
        planned(user, f"{{source: ./tiny.gguf, {keys}}}")


@pytest.mark.parametrize("keys", ["template: chatml", "sampling: {seed: 1}", "reasoning: 0"])
def test_the_bindings_refuse_the_keys(user, keys):
    with pytest.raises(BadInput, match=f"llama-cpp-python has no {keys.partition(':')[0]}"):
        planned(user, f"{{source: ./tiny.gguf, {keys}}}", engine="{install: wheel}")


def test_a_build_without_budgets_is_refused_one(user):
    with pytest.raises(BadInput, match="b7880 has no budget for reasoning"):
        planned(
            user, "{source: ./tiny.gguf, reasoning: 9}", engine="{install: conda, version: 7880}"
        )


@pytest.mark.parametrize("answers", [Answers(reasoning=9), Answers(template="gemma")])
def test_an_engine_is_held_to_its_own_help(answers):
    assert "Use a newer one" in why_engine_lacks(answers, OLD)
    assert why_engine_lacks(answers, f"{NEW}, gemma,") is None


def test_each_model_behind_a_router_has_its_own(user):
    first = "{source: ./tiny.gguf, alias: a, sampling: {seed: -1}, reasoning: off}"
    plan = planned(user, f"[{first}, {{source: ./tiny.gguf, alias: b, template: gemma}}]")
    a, b = router.preset(plan, "/r", [], NEW).split("[b]")
    assert "seed = -1\nreasoning = off\n" in a
    assert ("no-jinja = true\nchat-template = gemma\n" in b, "seed" in b) == (True, False)


def test_pulumis_floats_change_no_digest(user):
    plan = planned(user, "{source: ./tiny.gguf, sampling: {top_k: 40, top_p: 1}, reasoning: 9}")
    stored = json.loads(json.dumps(plan.plain()), parse_int=float)
    assert Plan(**stored).server_digest() == plan.server_digest()


@pytest.mark.parametrize(
    ("report", "words"),
    [
        ({"served_sampling": {"temperature": 0.6000000238}, "template_likeness": 0.99}, "None"),
        ({"served_sampling": {"temperature": 0.8}}, "temperature 0.8, not 0.6"),
        ({"template_likeness": 0.3}, "another chat template"),
    ],
)
def test_the_proof_holds_the_server_to_them(report, words):
    asked = WantedSettings(slots=1, context=1, kv_type="f16", sampling={"temperature": 0.6})
    run = ServerRun([Load(weights={"CPU": 1})])
    assert words in str(settings_problem(asked, run, report))


@pytest.fixture
def advise(user):
    """Makes the folder ./tuned, and returns what rewrites its generation_config.json."""
    write_tiny_safetensors(user.project / "tuned")

    def write(config):
        (user.project / "tuned/generation_config.json").write_text(json.dumps(config))

    write(ADVICE)
    return write


@pytest.mark.parametrize(
    ("config", "keys", "flags"),
    [
        (ADVICE, "", AS_FLAGS),
        (ADVICE, "sampling: {top_p: 1}", "--temp 0.3 --top-p 1 --repeat-penalty 1.1"),
        (ADVICE, "extra_args: --temperature 1", "--top-p 0.7 --repeat-penalty 1.1 --temperature 1"),
        (ADVICE, "embedding: true, extra_args: -ub 512", "--embeddings -ub 512"),
        ({"do_sample": False, "temperature": 0.7, "top_k": None}, "", "--temp 0"),
        ({"top_p": 95}, "sampling: {top_p: 0.95}", "--top-p 0.95"),
    ],
)
def test_a_converted_model_has_its_own_defaults_under_the_stacks(user, advise, config, keys, flags):
    advise(config)
    assert own_flags(planned(user, f"{{source: ./tuned, {keys}}}")) == flags


def test_a_default_out_of_range_is_refused(user, advise):
    advise({"top_p": 95})
    with pytest.raises(BadInput, match=r"has top_p 95(.|\n)*set sampling\.top_p"):
        planned(user, "./tuned")


def test_edited_defaults_are_a_change(user, advise):
    advise({})
    before = planned(user, "./tuned", commit=True)
    advise(ADVICE)
    assert planned(user, "./tuned").server_digest() != before.server_digest()
    with pytest.raises(BadInput, match="tuned is not as locked"):
        planned(user, "./tuned", locked=True)


def test_a_repositorys_defaults_come_from_the_lock_once_it_has_them(user, hub, advise):
    hub.publish("team/tuned", {file.name: file for file in (user.project / "tuned").iterdir()})
    assert own_flags(planned(user, "team/tuned", commit=True)) == AS_FLAGS
    hub.repositories.clear()
    assert own_flags(planned(user, "team/tuned")) == AS_FLAGS


def lock_without_defaults(user, source):
    """Write the lock file as the first release did, and return its path."""
    planned(user, source, commit=True)
    path = user.project / "stacks/dev.lock.json"
    lock = json.loads(path.read_text())
    del lock["resolved"]["models"][0]["sampling"]
    path.write_text(json.dumps(lock))
    return path


def test_a_renewal_hands_no_such_model_to_a_script_that_adds_them(user, hub, advise, monkeypatch):
    hub.publish("team/tuned", {file.name: file for file in (user.project / "tuned").iterdir()})
    before = read_lock(lock_without_defaults(user, "team/tuned")).resolved
    monkeypatch.setattr(checkpoints, "MAX_SMALL_UPLOAD", 1)
    spec = Spec(machine={"cloud": "ssh", "host": "gpu.example"}, models="team/tuned")
    planner = StackPlanner(Project(user.project), Intent(), commit=True)
    assert planner.make_plan(spec, Resolved(), replaces=before).models[0].locked == before.models[0]


def test_a_model_that_was_locked_without_defaults_gets_none_until_the_lock_is_deleted(user, advise):
    path = lock_without_defaults(user, "./tuned")
    before = planned(user, "./tuned", commit=True)
    user.run("lock", "-s", "dev").ok()
    after = planned(user, "./tuned", locked=True)
    assert (own_flags(after), after.server_digest()) == ("", before.server_digest())
    assert "sampling" not in json.dumps(after.plain())
    path.unlink()
    assert own_flags(planned(user, "./tuned")) == AS_FLAGS
