"""Stack files as people type and paste them."""

import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llamalift.errors import BadInput
from llamalift.spec.load import load_spec, parse_spec
from llamalift.spec.source import PathSource, parse_source, without_secrets

STACK = """\
machine:
  cloud: local
models:
  - source: a/b
    alias: qwen
"""
NBSP, ZERO_WIDTH = "\N{NO-BREAK SPACE}", "\N{ZERO WIDTH SPACE}"
EM, EN = "\N{EM DASH}", "\N{EN DASH}"


def curly(text):
    return f"\N{LEFT DOUBLE QUOTATION MARK}{text}\N{RIGHT DOUBLE QUOTATION MARK}"


def read(text):
    return parse_spec(text, "x")


def refusal(text):
    with pytest.raises(BadInput) as caught:
        read(text)
    return str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        STACK.replace(": ", ":\t"),
        STACK.replace("- ", "-\t"),
        STACK.replace("\n", "\t# why\n"),
        STACK.replace("\n", "\n\t# why\n  \t# and why\n"),
        f"---\n{STACK}---\n",
        f"{STACK}---\n# no more\n",
        STACK.replace("qwen", curly("qwen")),
        STACK.replace("qwen", "\u2018qwen\u2019"),
        STACK.replace("cloud", curly("cloud")),
        STACK.replace("cloud", f"cl{ZERO_WIDTH}oud{ZERO_WIDTH}").replace("a/b", f"a/b{ZERO_WIDTH}"),
        STACK.replace("\n", "\n\N{ZERO WIDTH NO-BREAK SPACE}"),
    ],
)
def test_it_reads_like_the_clean_file(text):
    assert read(text) == read(STACK)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_value_keeps_its_accents(tmp_path, encoding):
    (tmp_path / "x").write_bytes(STACK.replace("qwen", "caf\xe9\u20ac").encode(encoding))
    assert load_spec(tmp_path / "x").models[0].alias == "caf\xe9\u20ac"


@pytest.mark.parametrize("encoding", ["shift_jis", "cp1251", "gbk"])
def test_a_comment_in_another_encoding_is_passed_over(tmp_path, encoding):
    (tmp_path / "x").write_bytes(
        f"# \u043c\u043e\u0434\u0435\u043b\u044c\u2026\n{STACK}".encode(encoding)
    )
    assert load_spec(tmp_path / "x") == read(STACK)


@pytest.mark.parametrize(
    ("encoding", "comment"),
    [("utf-16", b"\n"), ("utf-16", b"\xd8\xd8  "), ("cp1252", b"\x81"), ("utf-8-sig", b"\xe9")],
)
def test_a_stray_byte_in_a_comment_changes_no_value(tmp_path, encoding, comment):
    alias = "\u201eGru\xdf\u201c-caf\xe9"  # in Windows-1252, two of its bytes are also UTF-8
    (tmp_path / "x").write_bytes(f"{STACK.replace('qwen', alias)}# ".encode(encoding) + comment)
    assert load_spec(tmp_path / "x").models[0].alias == alias


def test_own_keys_win_over_merged_ones_and_the_first_merged_over_the_next():
    models = read(
        "machine: {cloud: local}\nmodels:\n"
        "  - &base {source: a/b, context: 512, parallel: 2}\n"
        "  - &other {source: c/d, context: 1024, kv_type: q8_0}\n"
        "  - parallel: 3\n    <<: [*base, *other]\n"
    ).models
    found = models[2].model_dump(exclude_unset=True)
    assert found == {"source": "a/b", "context": 512, "parallel": 3, "kv_type": "q8_0"}


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        (
            "|\n      --temp 0.6  # it's calm\n      # --top-k 9\n      --jinja #why",
            "--temp|0.6|--jinja",
        ),
        (">\n      --temp 0.6  # why\n      --jinja", "--temp|0.6|--jinja"),
        (
            "|\n      --temp 0.6 \\  # why\n      --seed\t1 \\ \n      --jinja",
            "--temp|0.6|--seed|1|--jinja",
        ),
        ("|\n      -r '# a' --seed a#b -r ###", "-r|# a|--seed|a#b|-r|###"),
        (f"{EM}jinja --top{EN}k 9 --seed \N{MINUS SIGN}1", "--jinja|--top-k|9|--seed|-1"),
        (f"[{EM}jinja, -r, {curly('a b')}]", "--jinja|-r|a b"),
        (f"-r {curly('a b')} -r it\u2019s", "-r|a b|-r|it\u2019s"),
        (f"-r '{curly('a')}' -r {EM}", f"-r|{curly('a')}|-r|{EM}"),
        (
            "'-r #User --dry-sequence-breaker # --jinja #why'",
            "-r|#User|--dry-sequence-breaker|#|--jinja",
        ),
        ("|\n      -r a\\ #b", "-r|a #b"),
        (f"[-r, {EM}Bob, --reverse-prompt, {EN}Bob]", f"-r|{EM}Bob|--reverse-prompt|{EN}Bob"),
        (
            "-r \u2019til -r x\u2019 -r \u201d -r \u201c",
            "-r|\u2019til|-r|x\u2019|-r|\u201d|-r|\u201c",
        ),
    ],
)
def test_arguments(typed, words):
    assert "|".join(read(f"{STACK}    extra_args: {typed}\n").models[0].extra_args) == words


def test_sbatch_lines_are_options_and_not_comments():
    block = "|\n      #SBATCH --qos=a  # why\n      ##SBATCH -N2"
    slurm = f"slurm:\n    scratch: /s\n    sbatch_args: {block}"
    text = STACK.replace("local", f"slurm\n  host: login\n  {slurm}")
    assert read(text).machine.slurm.sbatch_args == ("--qos=a",)


@pytest.mark.parametrize(("typed", "seconds"), [("20m", 1200), ("1h 30m", 5400), ("1e3", 1000)])
def test_a_timeout_takes_a_unit(typed, seconds):
    assert read(f"{STACK}timeouts: {{boot: {typed}}}").timeouts.boot == seconds


def test_the_time_between_copies_takes_a_unit():
    assert read(f"{STACK}cache: {{keep_minutes: 2h}}").cache.keep_minutes == 120


SCRIPT = f"cat <<E\na  \n\tb{NBSP}c\t\n  \n```sh\n{ZERO_WIDTH}\t# {curly('d')} {EM}e\nE\necho \\ "


@pytest.mark.parametrize("indent", [" ", NBSP])
@pytest.mark.parametrize("header", ["|", "|-", "|2\t# why", "&a |"])
def test_a_script_is_never_altered(header, indent):
    body = textwrap.indent(SCRIPT, indent * 6, lambda line: True)
    hooks = f"hooks:\n  - remote: {header}\n{body}\n  - local: x\n"
    assert [each.remote for each in read(STACK + hooks).hooks] == [SCRIPT, None]


@pytest.mark.parametrize("quote", ["", "'", '"'])
def test_a_script_of_one_line_is_never_altered(quote):
    script = f"cut -d\t{NBSP}a{ZERO_WIDTH}b"
    assert read(f"{STACK}hooks:\n  local:\t{quote}{script}{quote} \n").hooks[0].local == script


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(
    st.text(f"a#:'`\n \t{NBSP}{ZERO_WIDTH}", max_size=20), st.sampled_from(["", "\n", "\n```\n"])
)
def test_any_block_comes_back_as_typed(middle, ending):
    body = textwrap.indent(f"a{middle}a", " " * 4, lambda line: True)
    assert read(f"{STACK}hooks:\n  local: |\n{body}{ending}").hooks[0].local == f"a{middle}a"


def test_a_block_with_unicodes_line_break_still_opens():
    hooks = "hooks:\n  local: |\n    a\n\N{NEXT LINE}    b\n"
    assert read(STACK + hooks).hooks[0].local.split() == ["a", "b"]


def test_spaces_that_cannot_be_seen_do_not_run_a_hook_again():
    (hook,) = read(f"{STACK}hooks:\n  local: |\n    a{NBSP}b \t\n    c \n").hooks
    assert hook.identity() == {"push": None, "to": None, "remote": None, "local": "a b\nc"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"{STACK}---\n{STACK}", "x:7: a second YAML document"),
        (f"{STACK}    <<: base\n", "x:6: models.<<: only keys can be merged"),
        (f"{STACK}    extra_args: {{temp: 0.6}}", "flags as on a command line"),
        (f"{STACK}    extra_args: {EN}ngl 9", "en dash"),
        (f"{STACK}    extra_args: {EM}host 0.0.0.0", "--host is llamalift's to set"),
        (STACK.replace("qwen", curly("a: b")), "straight quotes"),
        (STACK.replace("qwen", '"a\tb"'), "control characters"),
        (STACK.replace("- ", f"{EN} "), "plain hyphen"),
        (f"{STACK}hooks:\n  local: {curly('make all')}", "curly quotes"),
        (STACK.replace("a/b", "https://ollama.com/library/qwen3:8b"), "Ollama's library"),
        (STACK.replace("a/b", "ollama.com/library/qwen3"), "Ollama's library"),
        (STACK.replace("a/b", "qwen3:8b"), "Ollama's library"),
        (
            STACK.replace("a/b", "https://hf-mirror.com/a/b"),
            "HF_ENDPOINT=https://hf-mirror.com and write a/b.",
        ),
        (STACK.replace("a/b", "https://m.example/a/b/blob/main/m.gguf"), "write a/b/m.gguf."),
        (STACK.replace("a/b", "https://m.example/a/m.gguf"), "needs sha256"),
        ("a: &a {<<: *a}", "nests deeper"),
        (f"a: &a {'a' * 200_000}\nb: [{'*a, ' * 20}]", "once its aliases are written out"),
        (STACK + "  - a/b\n" * 256, "at most 256 models"),
    ],
    ids=lambda value: value if len(value) < 50 else "",
)
def test_the_cause_is_named(text, words):
    assert words in refusal(text)


@pytest.mark.parametrize("password", ["SECRET/9w", "SECRET?9", "SECRET#9", "[SECRET]", "/SECRET"])
@pytest.mark.parametrize("place", ["mirrors: {{conda: '{}'}}", "    draft: '{}'"])
def test_a_password_that_breaks_its_address_is_not_shown(password, place):
    url = f"http://me:{password}@a.example/m.gguf"
    message = refusal(STACK + place.format(url))
    assert "%2F" in message
    assert "SECRET" not in message
    assert without_secrets(url) == "http://a.example/m.gguf"


def test_what_no_repository_could_be_called_is_a_path():
    assert parse_source("my models/qwen/m.gguf") == PathSource("my models/qwen/m.gguf")
