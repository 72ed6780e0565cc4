import json
import re

import pytest

from llamalift.errors import BadInput
from llamalift.planner.planning import plan_stack
from llamalift.project.project import Project
from llamalift.values.intent import Intent
from tests.support.gguf.hollow import publish_quantisations, write_hollow

CLEAN = """\
machine:
  cloud: quantacloud
  gpu: rtx-a6000
  max_price: 1.50
models:
  - source: a/b:Q4_K_M
    context: 32768
"""


@pytest.fixture
def repo(hub, cloud, tmp_path):
    return publish_quantisations(hub, "a/b", tmp_path)


@pytest.fixture
def planned(user):
    def planned(machine, engine=None, **model):
        stack = {"machine": {"cloud": "quantacloud", **machine}, "engine": engine, "models": model}
        user.write_stack("dev", stack)
        return plan_stack(Project(user.project), "dev", intent=Intent(), commit=True).models[0]

    return planned


def test_a_plan_shows_the_choice_the_memory_the_bytes_and_the_cost(user, repo, tmp_path):
    draft = write_hollow(tmp_path / "draft.gguf", "Qwen3-0.6B")
    models = {"source": "a/b:auto", "context": "8k", "draft": str(draft)}
    user.write_stack("dev", {"machine": {"cloud": "quantacloud", "max_price": 1}, "models": models})
    before = set(user.project.rglob("*"))
    result = user.run("plan", "-s", "dev", "--json").ok()
    for words in ("RTX A6000", "Choice 2", "RTX 6000 Ada", "(m-Q8_0.gguf)", "[WWWW", "$0.48 an"):
        assert words in result.stderr
    assert "34.81 GB to download, 423.0 MB to upload" in result.stderr
    assert result.json["download_bytes"] == (tmp_path / "m-Q8_0.gguf").stat().st_size
    assert result.json["models"][0]["kv_mib"] == 2048 + 896
    assert set(user.project.rglob("*")) == before
    assert not user.state_folder.exists()


def test_a_plan_prices_a_context_for_each_request(user, repo):
    stack = {"machine": {"cloud": "quantacloud"}, "models": {"source": "a/b", "context": "32k"}}
    user.write_stack("dev", stack)
    said = user.run("plan", "-s", "dev").ok().stdout
    assert "32,768 shared by 4" in said
    assert re.search(r"It fits with parallel 3, or 1 x .*, \$[\d.]+ an hour\.", said), said


def test_a_file_as_people_write_it_gives_the_clean_files_plan(user, repo):
    typed = CLEAN.replace("rtx-a6000", "A6000 # 48 GB").replace("1.50", '"$1.50"')
    typed = typed.replace("a/b:Q4_K_M", "hf.co/a/b:q4_k_m").replace("32768", "32,768")
    typed = typed.replace("  - ", "    ") + "engine:\n"
    (user.project / "stacks/clean.yaml").write_text(CLEAN)
    (user.project / "stacks/typed.yml").write_text(typed, encoding="utf-8-sig", newline="\r\n")
    clean, other = (user.run("plan", "-s", name, "--json").ok().json for name in ("clean", "typed"))
    assert {**other, "stack": "clean"} == clean


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("rtx-a6000", "a600", "dev.yaml:3: machine.gpu: a600 is not a GPU. Did you mean a6000?"),
        ("32768", "64k", "dev.yaml:7: models.context: a/b:Q4_K_M was trained on 40,960"),
        ("Q4_K_M", "Q4_KM", "Did you mean Q4_K_M?"),
        ("Q4_K_M", "BF16", "What fits: "),
    ],
)
def test_what_only_the_model_or_the_offers_can_show_is_refused(user, repo, right, wrong, message):
    (user.project / "stacks/dev.yaml").write_text(CLEAN.replace(right, wrong))
    user.run("plan", "-s", "dev").fails(2, message)


def test_a_gated_model_is_refused_even_when_its_header_is_cached(user, hub, repo):
    (user.project / "stacks/dev.yaml").write_text(CLEAN)
    user.run("plan", "-s", "dev").ok()
    hub.repositories["a/b"].gated = True
    user.run("plan", "-s", "dev").fails(2, "a/b is gated")


@pytest.mark.parametrize(
    ("machine", "context", "file"),
    [
        ({"gpu": "l4"}, 8192, "m-Q4_K_M.gguf"),
        ({"gpu": "rtx-5090"}, 8192, "m-Q6_K.gguf"),
        ({"gpu": "b200"}, 8192, "m-Q8_0.gguf"),
        ({"max_price": 1}, 32768, "m-Q8_0.gguf"),
        ({"cloud": "ssh", "host": "box", "gpu": "32gb"}, 8192, "m-Q6_K.gguf"),
    ],
)
def test_auto_is_the_largest_from_q4_to_q8_that_fits(repo, planned, machine, context, file):
    assert planned(machine, source="a/b:auto", context=context).locked.files[0].path == file


def test_auto_never_goes_below_q4(repo, planned):
    with pytest.raises(BadInput, match="t4 has 15"):
        planned({"gpu": "t4"}, source="a/b:auto", context=512)


def test_max_needs_to_know_the_memory(repo, planned):
    with pytest.raises(BadInput, match="Name the host's card"):
        planned({"cloud": "ssh", "host": "box"}, source="a/b", context="max")
    here = planned({"cloud": "local"}, {"backend": "cpu"}, source="./tiny.gguf", context="max")
    assert here.context == 4096


def test_what_auto_and_max_chose_is_locked(user, hub, cloud, repo, planned, tmp_path):
    keys = {"source": "a/b:auto", "context": "max", "kv": "per_slot"}
    first = planned({"max_price": 1}, **keys)
    assert first.locked.files[0].path == "m-Q4_K_M.gguf"
    assert 8192 < first.context < 32768
    publish_quantisations(hub, "a/b", user.home, "Qwen3-8B")
    hub.seen.clear()
    cloud.seen.clear()
    assert planned({"max_price": 9}, **keys) == first
    assert hub.seen == cloud.seen == []

    # Another setting is fitted anew, to the same commit and the same card.
    halved = planned({"max_price": 9}, **keys, kv_type="q4_0")
    assert (halved.locked.commit, halved.locked.fitted.room) == (repo, first.locked.fitted.room)
    assert halved.context > first.context
    assert cloud.seen == []
    lock = json.loads((user.project / "stacks/dev.lock.json").read_text())
    assert lock["resolved"]["models"][0]["fitted"]["context"] == halved.context


def test_a_plan_says_when_two_cheap_cards_beat_a_dear_one(user, repo):
    models = {"source": "a/b:BF16", "context": "8k"}
    user.write_stack("dev", {"machine": {"cloud": "quantacloud"}, "models": models})
    (note,) = user.run("plan", "-s", "dev", "--json").ok().json["notes"]
    assert re.search(r"2 x RTX A6000.*\$1.63 an hour less.*gpus: auto", note)
