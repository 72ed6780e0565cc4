import pytest

from llamalift.errors import BadInput
from llamalift.spec.load import MAX_BYTES, load_spec, parse_spec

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
        CLEAN.replace("1.50", "$1.50").encode(),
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
        "dev.yaml:8: models.context: lots should be a valid integer.",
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
        (CLEAN + "    extra_args: [--host, 0.0.0.0]", "--host is ours to set"),
        (CLEAN + "    extra_args: --api_key=x", "--api-key is ours to set"),
        (CLEAN + '    alias: "a\\nb"', "one line"),
        (CLEAN + "  - a/b", "exactly one model"),
        (CLEAN + "server: {port: 80}", "1024 or above"),
        (CLEAN + "mirrors: {conda: 'https://a:b@c/d'}", "password"),
        (CLEAN.replace("Qwen/Qwen3-8B-GGUF:Q4_K_M", "https://a.example/m.gguf"), "needs sha256"),
        (CLEAN.replace("Qwen/", "https://me:hf_x@hf.co/Qwen/"), "set HF_TOKEN"),
        (CLEAN.replace("Qwen/", ""), "is not a model source"),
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
