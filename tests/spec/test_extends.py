"""`extends`: one stack file over another."""

import pytest

from llamalift.errors import BadInput
from llamalift.spec.fields import BadKey, following
from llamalift.spec.load import at_lines, load_spec, parse_spec
from llamalift.spec.reading.limits import MAX_BASES
from llamalift.spec.reading.mere_bases import find_mere_bases
from llamalift.spec.stack import Spec

SUM = "a" * 64
LOCAL = "machine: {cloud: local}\n"
BASE = """\
machine:
  cloud: aws
  region: us-east-1
  max_price: 1.00
models:
  - source: a/chat
    alias: chat
    context: 8k
  - source: a/embed
    alias: embed
    embedding: true
guard:
  max_hours: 8
  idle_minutes: 60
keep: [results, logs]
"""


@pytest.fixture
def stacks(tmp_path):
    (tmp_path / "Pulumi.yaml").touch()
    (tmp_path / "stacks").mkdir()
    return tmp_path / "stacks"


@pytest.fixture
def over(stacks):
    """Load prod.yaml, with that text, over base.yaml."""

    def load(own, base=BASE):
        (stacks / "base.yaml").write_text(base)
        (stacks / "prod.yaml").write_text(f"extends: base\n{own}")
        return load_spec(stacks / "prod.yaml")

    return load


def refusal(stacks, call, *arguments):
    with pytest.raises(BadInput) as caught:
        call(*arguments)
    return str(caught.value).replace(f"{stacks}/", "")


@pytest.mark.parametrize(
    ("own", "old", "new"),
    [
        ("", "", ""),
        ("machine: {max_price: 2}", "1.00", "2"),
        ("guard: {max_hours: 1}", "max_hours: 8", "max_hours: 1"),
        ("keep: [logs]", "results, ", ""),
        ("keep: []", "keep: [results, logs]", ""),
        ("machine: {region: null}", "  region: us-east-1\n", ""),
        ("machine:\n  region:", "  region: us-east-1\n", ""),
        ("guard: ~", "guard:\n  max_hours: 8\n  idle_minutes: 60\n", ""),
        ("guard: off", "guard:\n  max_hours: 8\n  idle_minutes: 60\n", ""),
        ("models: [{alias: chat, context: 32k}]", "8k", "32k"),
        ("models: {alias: chat, context: null}", "    context: 8k\n", ""),
        ("models: {parallel: 1}", "    alias:", "    parallel: 1\n    alias:"),
        ("models: [{alias: chat, source: b/chat}, {alias: embed}]", "a/chat", "b/chat"),
    ],
)
def test_the_result_is_the_base_with_that_change(over, own, old, new):
    assert over(own) == parse_spec(BASE.replace(old, new), "x")


@pytest.mark.parametrize(
    ("base", "own", "whole"),
    [
        ("[{source: a/b, context: 8k}, c/d]", "hf.co/a/b", "{source: a/b, context: 8k}"),
        ("[{source: a/b, context: 8k, alias: x}]", "[c/d]", "c/d"),
        ("a/b", "{context: 8k}", "{source: a/b, context: 8k}"),
        ("[a/b]", "[{alias: prod}]", "{source: a/b, alias: prod}"),
        ("{source: a/b, context: 8k}", "{source: c/d}", "{source: c/d, context: 8k}"),
        (
            "{kv: per_slot}",
            "[a/b, {source: c/d, kv: shared}]",
            "[{source: a/b, kv: per_slot}, c/d]",
        ),
        (f"{{source: a/b, sha256: {SUM}}}", "{source: c/d}", "c/d"),
        (f"{{source: a/b, sha256: {SUM}}}", "a/b", f"{{source: a/b, sha256: {SUM}}}"),
        ("{source: a/b, draft: c/d}", "{draft: off}", "a/b"),
        (
            "{source: a/b, sampling: {temp: 1, top_k: 5}}",
            "{sampling: {temperature: 0}}",
            "{source: a/b, sampling: {temperature: 0, top_k: 5}}",
        ),
        ("{source: a/b, draft: off}", "{draft: {type: mtp}}", "{source: a/b, draft: mtp}"),
        (
            "{source: a/b, draft: c/d}",
            "{draft: {tokens: 2}}",
            "{source: a/b, draft: {source: c/d, tokens: 2}}",
        ),
    ],
)
def test_models_in_each_form(over, base, own, whole):
    expected = parse_spec(f"{LOCAL}models: {whole}", "x")
    assert over(f"models: {own}", f"{LOCAL}models: {base}") == expected


@pytest.mark.parametrize(
    ("base", "own", "whole"),
    [
        ("s3://team/x", "{models: true}", "{bucket: s3://team/x, models: true}"),
        ("off", "{bucket: team}", "{bucket: team, builds: false}"),
        ("{bucket: team, models: true}", "off", "off"),
    ],
)
def test_the_short_forms_of_cache(over, base, own, whole):
    expected = parse_spec(f"{BASE}cache: {whole}", "x")
    assert over(f"cache: {own}", f"{BASE}cache: {base}") == expected


@pytest.mark.parametrize(
    "name", ["base", "base.yaml", "./base.yaml", "stacks/base.yaml", "stacks\\base", "[base]"]
)
def test_a_base_as_people_name_it(stacks, name):
    (stacks / "base.yaml").write_text(BASE)
    (stacks / "prod.yaml").write_text(f"extends: {name}")
    assert load_spec(stacks / "prod.yaml") == parse_spec(BASE, "x")


def test_a_chain_through_another_folder(stacks):
    (shared := stacks.parent / "common").mkdir()
    (shared / "all.yml").write_text(BASE)
    (shared / "big.yaml").write_text("extends: all\nmachine: {max_price: 2, gpus: 2}")
    (stacks / "prod.yaml").write_text("extends: ../common/big\nmachine: {max_price: 3}")
    machine = load_spec(stacks / "prod.yaml").machine
    assert (machine.cloud, machine.gpus, machine.max_price) == ("aws", 2, 3)


@pytest.mark.parametrize(
    ("own", "base", "start"),
    [
        ("", BASE.replace("8k", "lots"), "base.yaml:8: models.context: lots is not"),
        ("models: {kv: x}", BASE, "prod.yaml:2: models.kv: x is not"),
        ("models: {kv: shared}", BASE.replace("8k", "0"), "base.yaml:8: models.context"),
        ("", BASE + "sever:", "base.yaml:16: sever: unknown key. Did you mean server?"),
        ("", BASE + "keep: a", "base.yaml:16: keep: already set on line 15"),
        ("", BASE + "\ta: b", "base.yaml:16: this is not YAML"),
        ("", "- a", "base.yaml:1: a base holds"),
        ("", LOCAL, "prod.yaml:1: models: missing"),
        ("models: {alias: caht}", BASE, "prod.yaml:2: models: the base has no model with the"),
        ("", "extends: prod", "base.yaml:1: extends: prod.yaml extends base.yaml extends prod"),
        ("", "\nextends: base", "base.yaml:2: extends: prod.yaml extends base.yaml extends base"),
        ("", "extends: prud", "base.yaml:1: extends: there is no file prud.yaml. Did you mean"),
        ("", "extends: Pulumi", "base.yaml:1: extends: there is no file Pulumi.yaml"),
        ("", "extends: [a, b]", "base.yaml:1: extends: name one file"),
        ("", "extend: a\n" + BASE, "base.yaml:1: extend: unknown key. Did you mean extends?"),
        ("", "#" * 300_000, "prod.yaml:1: extends: base.yaml is larger than"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_names_its_file_and_line(stacks, over, own, base, start):
    assert refusal(stacks, over, own, base).startswith(start)


def test_keys_of_two_files_that_contradict_each_other(stacks, over):
    own, inherited = refusal(stacks, over, "machine:\n  cloud: local").splitlines()
    assert own.startswith("prod.yaml:2: machine: region is only for")
    assert inherited.startswith("base.yaml:3: machine.region: inherited")


@pytest.mark.parametrize(
    ("own", "key", "places"),
    [
        ("machine: {gpus: 2}", "machine.max_price", ["base.yaml:4"]),
        ("machine:\n  max_price: 2", "machine.max_price", ["prod.yaml:3"]),
        ("models:\n  kv: shared", "models.context", ["base.yaml:8"]),
        ("models:\n  kv: shared", "models.kv", ["prod.yaml:3"]),
        ("models:\n  kv: shared", "models.source", ["base.yaml:5"]),
        ("models: {alias: embed, context: 512}", "models.context", ["prod.yaml:2", "base.yaml:5"]),
    ],
)
def test_a_key_that_proves_wrong_later(stacks, over, own, key, places):
    def plan():
        with at_lines(stacks / "prod.yaml"):
            raise BadKey(key, "it will not do.")

    over(own)
    assert [line.split(": ")[0] for line in refusal(stacks, plan).splitlines()] == places


def test_the_longest_chain(stacks):
    (stacks / "s0.yaml").write_text(BASE)
    for number in range(MAX_BASES + 1):
        (stacks / f"s{number + 1}.yaml").write_text(f"extends: s{number}")
    assert load_spec(stacks / f"s{MAX_BASES}.yaml") == parse_spec(BASE, "x")
    assert "more than 10 bases" in refusal(stacks, load_spec, stacks / f"s{MAX_BASES + 1}.yaml")


def test_the_limits_hold_over_the_merged_file(stacks, over):
    own = f"models: {{extra_args: [{'a, ' * 50}]}}"
    base = f"{LOCAL}models: [{'a/b, ' * 250}]"
    assert "with its bases, holds more than 10,000 values" in refusal(stacks, over, own, base)


def test_only_an_incomplete_file_that_is_extended_is_a_mere_base(stacks, over):
    over("models: a/b", LOCAL)
    (stacks / "next.yaml").write_text("extends: prod")
    (stacks / "unfinished.yaml").write_text(LOCAL)
    (stacks / "orphan.yaml").write_text("extends: gone")
    assert find_mere_bases(stacks) == {"base"}


def test_a_mere_base_names_the_stacks_to_use(stacks, over):
    over("models: a/b", LOCAL)
    assert refusal(stacks, load_spec, stacks / "base.yaml").endswith("stacks extend it: prod.")


def test_a_program_that_gives_extends_is_told_where_it_works():
    with pytest.raises(ValueError, match="from_stack_file"):
        Spec(extends="base")


@pytest.mark.parametrize(
    ("own", "remedy"),
    [
        ("models: {temperature: 0.6}", "It belongs under sampling."),
        ("models: {sampling: {max_tokens: 9}}", "It belongs beside sampling, not under it."),
        ("models: {draft: {source: a/b, quantize: Q8_0}}", "tokens, ngram."),
        ("max_price: 1", "It belongs under machine."),
    ],
)
def test_a_key_on_the_wrong_level_is_shown_its_place(stacks, over, own, remedy):
    assert refusal(stacks, over, own).endswith(remedy)


def test_a_source_that_proves_wrong_is_traced_to_its_base(stacks, over):
    over("models: {context: 4k}")

    def plan():
        with at_lines(stacks / "prod.yaml"), following("a/embed"):
            raise BadInput("The Hub has no such repository.")

    assert refusal(stacks, plan).splitlines() == [
        "The Hub has no such repository.",
        "base.yaml:9: models.source: it is named here.",
    ]
