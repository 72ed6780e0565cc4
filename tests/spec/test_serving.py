import pytest

from llamalift.errors import BadInput
from llamalift.spec.load import parse_spec
from llamalift.spec.sections.server import ServerSpec


def read(model="", server=""):
    text = f"machine: {{cloud: ssh, host: box}}\nmodels:\n- {{source: a/b, {model}}}\n"
    return parse_spec(f"{text}server: {{{server}}}", "s.yaml")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("proportions: '3,1'", "--tensor-split 3,1"),
        ("proportions: [0, 10]", "--tensor-split 0,10"),
        ("proportions: 75% 25%", "--tensor-split 75,25"),
        ("split: '0.6 : 0.4'", "--tensor-split 0.6,0.4"),
        ("split: [3, 1]", "--tensor-split 3,1"),
        ("split: None", "--tensor-split 1"),
        ("flash_attention: yes, extra_args: --temp 0", "--flash-attn on --temp 0"),
        ("flash_attention: false", "--flash-attn off"),
        ("embedding: yes, pooling: CLS", "--pooling cls"),
    ],
)
def test_keys_become_flags_however_they_are_typed(keys, words):
    assert " ".join(read(keys).models[0].arguments) == words


@pytest.mark.parametrize(
    ("keys", "field", "value"),
    [
        ("members: 'ben, ana'", "members", ("ana", "ben")),
        ("members: a, rate_limit: 5/s", "rate_limit", 300),
        ("members: a, rate_limit: 30 requests per minute", "rate_limit", 30),
        ("members: a, rate_limit: 10r/m", "rate_limit", 10),
        ("members: a, rate_limit: off", "rate_limit", 0),
        (
            "members: a, allow: [203.0.113.7/24, '2001:DB8::1']",
            "allow",
            ("203.0.113.0/24", "2001:db8::1/128"),
        ),
        ("members: a, hostname: 'https://LLM.example.org/'", "hostname", "llm.example.org"),
        ("members: a, tls: auto", "tls", None),
    ],
)
def test_a_gateway_is_read_as_people_write_it(keys, field, value):
    server = read(server=f"gateway: {{{keys}}}").server
    assert (getattr(server.gateway, field), server.public_ports) == (value, (443,))
    assert ServerSpec(**server.model_dump(mode="json")) == server


def test_only_a_gateway_opens_a_port():
    assert read().server.public_ports == read(server="gateway: off").server.public_ports == ()


@pytest.mark.parametrize(
    ("model", "server", "message"),
    [
        ("split: row", "", "no longer loads"),
        ("proportions: [0, 0]", "", "no GPU would get a layer"),
        ("split: none, proportions: [1, 1]", "", "Keep one"),
        ("kv_type: q8_0, flash_attention: off", "", "needs flash attention"),
        ("flash_attention: on, extra_args: -fa off", "", "set the same thing"),
        ("extra_args: --embeddings", "", "set embedding"),
        ("", "api_key: short", "8 to 256"),
        ("", "api_key: long-enough, api_key_file: k", "Keep one"),
        ("", "gateway: true", "needs keys"),
        ("", "gateway: {members: []}", "needs keys"),
        ("", "gateway: {allow: 10.0.0.1}", "members: missing"),
        ("", "gateway: {members: a, tls: off}", "always has TLS"),
        ("", "gateway: {members: a, tls: {certificate: c}}", "tls.key: missing"),
        ("", "gateway: {members: [ana, Ana]}", "listed twice"),
        ("", "gateway: {members: ['a\"; b']}", "cannot be a login"),
        ("", "gateway: {members: server}", "--rotate"),
        ("", "gateway: {members: a, allow: 'all;'}", "not an address"),
        ("", "gateway: {members: a, allow: []}", "nobody"),
        ("", "gateway: {members: a, hostname: 'a b'}", "not a host's name"),
        ("", "gateway: {members: a, rate_limit: 5/day}", "not a rate"),
        ("", "gateway: {members: a, alow: 10.0.0.1}", "Did you mean allow?"),
    ],
)
def test_what_cannot_work_is_refused_at_its_line(model, server, message):
    with pytest.raises(BadInput, match=r"s\.yaml:[34]: ") as refusal:
        read(model, server)
    assert message in str(refusal.value)


def test_a_fixed_key_is_in_no_dump_and_no_error():
    server = read(server="api_key: hush-hush-hush").server
    assert "hush" not in f"{server.model_dump()} {server!r} {server.identity()}"
    with pytest.raises(BadInput) as refusal:
        read(server="api_key: hush hush")
    assert "hush" not in str(refusal.value)
