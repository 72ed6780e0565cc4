import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llamalift.errors import BadInput
from llamalift.spec.load import load_spec, parse_spec
from llamalift.spec.reading.limits import MAX_BYTES

CLEAN = """\
machine:
  cloud: quantacloud
  max_price: 1.50
engine:
  version: b11223
models:
  - source: Qwen/Qwen3-8B-GGUF:Q4_K_M
    context: 32768
"""


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"```yaml\n{CLEAN}```\n".encode(),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", " \t\n").encode(),
        CLEAN.replace("  ", "\N{NO-BREAK SPACE}" * 2).encode(),
        f"# caf\N{LATIN SMALL LETTER E WITH ACUTE}\n---\n{CLEAN}server:\n".encode("cp1252"),
        CLEAN.replace("32768", "32k").encode(),
        CLEAN.replace("32768", "32,768").encode(),
        CLEAN.replace("32768", '"32768"').encode(),
        CLEAN.replace("32768", "32 768 tokens").encode(),
        CLEAN.replace("1.50", "$1.50").encode(),
        CLEAN.replace("1.50", "USD 1.5/hr").encode(),
        CLEAN.replace("Q4_K_M", "q4_k_m").encode(),
        CLEAN.replace("Qwen/", "hf.co/Qwen/").encode(),
        CLEAN.replace("Qwen/", "https://huggingface.co/Qwen/").encode(),
        (CLEAN + "    vision: false\n    draft:\n    gpu_layers: -1\n").encode(),
        CLEAN.replace("b11223", "11223").encode(),
        CLEAN.replace("quantacloud", "QuantaCloud").encode(),
        CLEAN.replace("  - source", "    source").encode(),
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(tmp_path, content):
    (tmp_path / "dev.yaml").write_bytes(content)
    assert load_spec(tmp_path / "dev.yaml") == parse_spec(CLEAN, "dev.yaml")


def test_only_the_cloud_and_one_source_are_required():
    spec = parse_spec("machine: {cloud: local}\nmodels: a/b", "x")
    assert (spec.models[0].source, spec.server.port, spec.engine.install) == ("a/b", 8080, "auto")


def test_text_that_looks_like_a_number_stays_as_typed():
    assert parse_spec(CLEAN + "    alias: 12.10", "x").models[0].alias == "12.10"


def test_a_host_may_carry_its_user_and_port():
    machine = parse_spec("machine: {cloud: ssh, host: 'me@box:2222'}\nmodels: a/b", "x").machine
    assert (machine.user, machine.host, machine.port) == ("me", "box", 2222)


def test_all_mistakes_are_reported_at_once_each_at_its_line():
    text = CLEAN.replace("max_price", "max_prize").replace("32768", "lots") + "sever:\n"
    with pytest.raises(BadInput) as caught:
        parse_spec(text, "dev.yaml")
    assert str(caught.value).splitlines() == [
        "dev.yaml:3: machine.max_prize: unknown key. Did you mean max_price?",
        "dev.yaml:8: models.context: lots is not a number of tokens. Write 8192, 32k or max.",
        "dev.yaml:9: sever: unknown key. Did you mean server?",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "machine: missing"),
        ("just words", "expected indented keys"),
        (CLEAN + "    context: 1", "x:9: models.context: already set on line 8"),
        (CLEAN.replace("quantacloud", "quantaclod"), "Did you mean quantacloud?"),
        (CLEAN.replace("  cloud", "\tcloud"), "Use spaces"),
        (CLEAN.replace("1.50", "1,50"), "ambiguous"),
        (CLEAN.replace("32768", "8.192"), "ambiguous"),
        (CLEAN.replace("1.50", "-1"), "greater than 0"),
        (CLEAN.replace("quantacloud", "ssh"), "needs host"),
        (CLEAN.replace("quantacloud", "ssh\n  host: -oProxyCommand=x"), "not a name that SSH"),
        (CLEAN.replace("version: b11223", "install: existing"), "needs path"),
        (CLEAN.replace("version: b11223", "backend: rpc"), "needs rpc"),
        (CLEAN.replace("version: b11223", "{install: conda, rpc: 'a:1'}"), "without RPC"),
        (CLEAN + "    extra_args: [--host, 0.0.0.0]", "--host is llamalift's to set"),
        (CLEAN + "    extra_args: --api_key=x", "--api-key is llamalift's to set"),
        (CLEAN + '    alias: "a\\nb"', "one line"),
        (CLEAN + "server: {port: 80}", "1024 or above"),
        (CLEAN + "mirrors: {conda: 'https://a:b@c/d'}", "password"),
        (CLEAN.replace("Qwen/Qwen3-8B-GGUF:Q4_K_M", "https://a.example/m.gguf"), "needs sha256"),
        (CLEAN.replace("Qwen/", "https://me:hf_x@hf.co/Qwen/"), "set HF_TOKEN"),
        (CLEAN.replace("Qwen/", ""), "is not a model source"),
        (CLEAN + '    alias: "a\\Lb"', "one line"),
        (CLEAN + "    alias: {a: b}", "Put quotes around"),
        (CLEAN + "    kv_type: fp16", "Did you mean f16?"),
        (CLEAN.replace("32768", "0"), "x:8: models.context: 0 should be greater than 0"),
        (CLEAN + "    gpu_layers: half", "x:9: models.gpu_layers: half is not a number of layers"),
        (CLEAN + "    draft:\n      source: a/b\n      token: 4", "x:11: models.draft.token: unk"),
        (CLEAN + "    draft: a/b:auto", ":auto is for the main model"),
        (CLEAN + "    draft: https://a.example/m.gguf", "models.draft: a URL needs sha256"),
        (CLEAN + "    extra_args: --grammar 'a", "quote is not closed"),
        (CLEAN + "machine: {cloud: local}", "x:9: machine: already set on line 1"),
        ("a: &a [*a]", "nests deeper"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(BadInput) as caught:
        parse_spec(text, "x")
    assert message in str(caught.value)


def test_a_file_past_the_limit_is_refused(tmp_path):
    (tmp_path / "dev.yaml").write_text(CLEAN + "#" * MAX_BYTES)
    with pytest.raises(BadInput, match="256 KiB"):
        load_spec(tmp_path / "dev.yaml")


def test_a_misspelt_section_is_one_mistake():
    with pytest.raises(BadInput) as caught:
        parse_spec(CLEAN.replace("models", "model"), "x")
    assert str(caught.value) == "x:6: model: unknown key. Did you mean models?"


@pytest.mark.parametrize("word", ["it's", 'a "b"', "$(id)", "`id`", "100%", "%i", "a;b # c", "\\n"])
def test_an_alias_path_or_argument_stays_text(word):
    keys = {"source": f"./{word}.gguf", "alias": word, "extra_args": ["--chat-template", word]}
    model = parse_spec(json.dumps({"machine": {"cloud": "local"}, "models": keys}), "x").models[0]
    assert (model.source, model.alias, model.extra_args[1]) == (f"./{word}.gguf", word, word)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(
    st.integers(0, len(CLEAN)), st.integers(0, 6), st.text(":-[]{}&*!|>'\"#%, \n\t0ak", max_size=4)
)
def test_any_slip_of_the_hand_gives_a_spec_or_a_message_with_the_files_name(at, cut, typed):
    try:
        outcome = parse_spec(CLEAN[:at] + typed + CLEAN[at + cut :], "x").machine.cloud
    except BadInput as error:
        outcome = str(error)[:2]
    assert outcome in ("quantacloud", "x:", "x ")


def test_a_sections_keys_are_listed_once_for_all_of_its_unknown_ones():
    with pytest.raises(BadInput) as caught:
        parse_spec("machine:\n  cloud: local\n  qqq: 1\n  www: 1\nmodels: a/b\n", "x")
    first, second = str(caught.value).splitlines()
    assert first.startswith("x:3: machine.qqq: unknown key. Choose from: cloud")
    assert second == "x:4: machine.www: unknown key."
