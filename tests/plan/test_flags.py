"""Arguments that a build would exit on are refused or doubted before there is a host."""

import pytest

from llamalift.errors import BadInput
from llamalift.plan.routes.versions import PINNED_IMAGE, PINNED_PROGRAM
from llamalift.plan.server.build_flags import doubtful_flags, require_flags_of, require_known_flags
from tests.support.plans import plan

OWN = {"cloud": "ssh", "host": "box"}
SOURCE = {"install": "source"}
EXISTING = {"path": "/opt/llama-server"}


def planned(words, engine=SOURCE, machine=None, **changes):
    return plan({"extra_args": words}, machine, engine=engine).model_copy(
        update={"source": None, **changes}
    )


def routed(words):
    alone = planned(words)
    other = alone.models[0].changed(alias="other", extra_args=())
    return alone.model_copy(update={"models": (other, *alone.models)})


def refusal(stack):
    with pytest.raises(BadInput) as caught:
        require_known_flags(stack)
    return str(caught.value)


def doubts(stack):
    require_known_flags(stack)
    return doubtful_flags(stack)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--no-mmap --jinja", "b12651 has no flag --no-mmap. Write --load-mode none."),
        ("--no_mmap", "Write --load-mode none."),
        ("--mlock", "Write --load-mode mmap+mlock."),
        ("--mlock --no-mmap", "Write --load-mode mlock for both"),
        ("--draft-min 2", "Write --spec-draft-n-min N."),
        ("-dt 0.1", "has no flag -dt. Remove it: llama.cpp dropped it after b11312."),
        ("--temprature 0.6", "Did you mean --temperature?"),
        ("--tmep 0.6", "Did you mean --temp?"),
        ("-top-k 20", "Did you mean --top-k?"),
        ("--ub 256", "Did you mean -ub?"),
        ("--ctx-sise 4096", "set context"),
        ("--interactive-first", "has no flag --interactive-first. Remove it"),
        ("--temp", "finds no value after --temp. Give it a number."),
        ("--chat-template-file --jinja", "finds no value after --chat-template-file."),
        ("-fa --jinja", "finds no value after -fa. Give it one of on, off, auto."),
        ("--control-vector-layer-range 1", "Give it two values."),
        ("--temp warm", "does not take warm for --temp. Give it a number."),
        ("--top-k .5", "Give it a whole number."),
        ("--numa all", "Give it one of distribute, isolate, numactl."),
        ("--reasoning-format DeepSeek", "Give it one of none, auto, deepseek, deepseek-legacy."),
        ('--chat-template-kwargs {"enable_thinking":false}', "Give it JSON, in single quotes"),
        ("--temp=", "Write --temp, a space and the value."),
        ("--jinja=true", "takes true for neither a flag nor a flag's value"),
        ("--reasoning-budget-message time is up", "takes is for neither"),
    ],
)
def test_a_known_build_refuses_it_with_the_remedy(words, said):
    assert said in refusal(planned(words))


def test_each_mistake_is_told_once():
    lines = refusal(planned("--topk 20 --jinja --min-p low --no-mmap", {})).splitlines()
    assert [line.split(". ")[1] for line in lines] == [
        "Did you mean --top-k?",
        "Give it a number.",
        "Write --load-mode none.",
    ]


@pytest.mark.parametrize(
    "words",
    [
        "--temp=0.6 --top_k 20 --min-p .05 --seed -1 --keep 1k",
        """--chat-template-kwargs '{"enable_thinking": false}'""",
        "-fa 1 --reasoning disabled --reasoning-format auto",
        "--load-mode mmap+mlock --no-warmup --spec-type ngram-mod,ngram-simple",
        "--reverse-prompt --jinja --dry-sequence-breaker - --logit-bias 15-1",
        "--control-vector-layer-range 1 9 --cpu-range -3",
    ],
)
@pytest.mark.parametrize("engine", [SOURCE, {}, {"install": "docker"}])
def test_what_the_build_takes_passes_without_a_word(words, engine):
    assert doubts(planned(words, engine)) == []


@pytest.mark.parametrize("words", ["--no-mmap", "--temprature 1", "--frobnicate", "--temp"])
@pytest.mark.parametrize(
    ("engine", "build"), [({}, PINNED_PROGRAM), ({"install": "docker"}, PINNED_IMAGE)]
)
def test_each_routes_default_refuses(words, engine, build):
    assert f"llama.cpp {build} " in refusal(planned(words, engine))


@pytest.mark.parametrize(
    ("words", "version", "said"),
    [
        ("--load-mode none", "b9222", "use a build that has it, such as b12651"),
        ("--load-mode none", "b8646", "llama.cpp b8646 has no flag --load-mode"),
        ("--no-mmap", "b12110", "Write --load-mode none."),
        ("--spec-type ngram-mod", "b7880", "does not take ngram-mod"),
    ],
)
def test_the_stacks_version_decides(words, version, said):
    assert said in refusal(planned(words, {"version": version}))


@pytest.mark.parametrize(("words", "version"), [("--no-mmap", "b9222"), ("-dt 0.1", "b11312")])
def test_a_build_that_still_has_the_flag_takes_it(words, version):
    assert doubts(planned(words, {"version": version})) == []


def test_the_locked_build_decides():
    locked = planned("--no-mmap", {}, preferred_install="conda", preferred_version="b9222")
    assert doubts(locked) == []


@pytest.mark.parametrize(
    ("words", "engine", "said"),
    [
        ("--no-mmap", EXISTING, "does not know the flags of the host's own program"),
        ("--no-mmap", {"install": "conda"}, "does not know which build conda-forge will give"),
        ("--load-mode none", {"install": "conda"}, "b9222 has no flag --load-mode"),
        ("--no-mmap", {"version": "b13000"}, "does not know the flags of b13000"),
        ("--no-mmap", {"version": "b10000"}, "does not know the flags of b10000"),
        ("--clear-idle", {"version": "b8646"}, "does not know the flags of b8646"),
        ("-fa", {"version": "b6191"}, "does not know the flags of b6191"),
        ("-dt 0.1", {}, f"does not know the flags of {PINNED_PROGRAM}"),
        ("--no-mmap", {}, "Write --load-mode none."),
    ],
)
def test_a_build_that_is_not_known_gets_a_warning(words, engine, said):
    (warning,) = doubts(planned(words, engine, OWN))
    assert said in warning


def test_on_an_own_host_auto_refuses_what_no_build_takes():
    assert "Did you mean --temperature?" in refusal(planned("--temprature 1", {}, OWN))


def test_condas_build_refuses_once_it_is_looked_up():
    with pytest.raises(BadInput, match="b7880 has no flag --load-mode"):
        require_flags_of(planned("--load-mode none", {"install": "conda"}), "conda", "b7880")


@pytest.mark.parametrize("words", ["-temp 0.6 --ub 256", "--jinja true -fa", "--stop-timeout 5"])
def test_a_router_takes_what_its_file_of_models_can_say(words):
    assert doubts(routed(words)) == []


@pytest.mark.parametrize("words", ["--no-mmap", "--temp --jinja", "--temp warm"])
def test_behind_a_router_the_model_is_named(words):
    assert "for qwen3-8b, llama.cpp b12651 " in refusal(routed(words))
