"""`${NAME}` in a stack file, and the merged file that `plan --merged` prints."""

import json
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llamalift.errors import BadInput
from llamalift.models.sources.model_list import ModelList
from llamalift.spec.load import load_merged, load_sections, load_spec, parse_as, parse_spec
from llamalift.spec.reading.bases import read_with_bases
from llamalift.spec.reading.merged_text import show_text
from llamalift.spec.stack import KeepSections, Spec
from llamalift.values.intent import Intent
from tests.support import assets

STACK = "machine: {cloud: local}\nmodels:\n  source: a/b\n"
SECRET = "s3cr3t-0123456789"
SIGNED = f"machine: {{cloud: local}}\nmodels:\n  sha256: {'a' * 64}\n  source: "
# Each place in which the release took such text, and could work with it.
PASSED_THROUGH = """\
machine:
  cloud: slurm
  host: login
  slurm:
    scratch: /scratch/${X}
    cluster: ${X}
    account: ${X}
    partition: ${X:-gpu}
    modules: ["${X}"]
    sbatch_args: --comment=${X}
    model_list: cluster:${X}/models.yaml
    python: ${X}/bin/python
engine:
  install: source
  cmake_args: -DA=${X} -DB=$${X}
models:
  - source: cluster:${X}/a.gguf
    alias: ${X}
    extra_args: [--reverse-prompt, "${X}", --chat-template, "${ not a name"]
  - source: ./${X}.gguf
server:
  api_key: ${X}
keep: ["${HOME}/a", "b/${X}"]
cache: s3://team/${X}
hooks:
  - remote: echo ${X} ${X:-a} $${X} ${#X}
  - local: echo "${X}"
  - {push: "${X}.gguf", to: "${X}"}
bench:
  models: {source: a/b, alias: "${X}", extra_args: "-r ${X}"}
"""
EXISTING = STACK + "engine:\n  install: existing\n  path: ${X}/llama-server\n"


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    monkeypatch.delenv("UNSET", raising=False)
    for name, value in {"X": "x", "EMPTY": "", "N": "9000\n", "MY_TOKEN": SECRET}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("ADDRESS", "https://models.example/a.gguf?signature=s3cr3t")


@pytest.fixture
def stack(tmp_path):
    """Write a stack file beside a model whose name looks like a variable."""
    (tmp_path / "${X}.gguf").touch()

    def write(text, name="dev"):
        (tmp_path / f"{name}.yaml").write_text(text)
        return tmp_path / f"{name}.yaml"

    return write


def refusal(text):
    with pytest.raises(BadInput) as caught:
        parse_spec(text, "dev.yaml")
    return str(caught.value)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("  context: ${N}", "  context: 9000"),
        ("  context: ${N:-512}", "  context: 9000"),
        ("  context: ${UNSET:-32k}", "  context: 32k"),
        ("  context: ${EMPTY:-512}", "  context: 512"),
        ("  context: ${UNSET:-}", ""),
        ("  tools: ${UNSET:-yes}", "  tools: true"),
        ("  draft: ${X}/${X}${EMPTY}:Q8_0", "  draft: x/x:Q8_0"),
        ("server: {port: '${N}'}  # ${UNSET}", "server: {port: 9000}"),
        ("server:\n  api_key: ${UNSET:-abcdefgh}", "server: {api_key: abcdefgh}"),
        ("packages:\n  - a==${N}", "packages: a==9000"),
        ("cache: s3://${X}yz/${X}", "cache: s3://xyz/x"),
    ],
)
def test_a_variable_stands_for_its_value(typed, meant):
    assert parse_spec(STACK + typed, "x") == parse_spec(STACK + meant, "x")


@pytest.mark.parametrize("value", ["null", "a: b # c", "[a]", "*a", "${X}", "'a'", "$${X}"])
def test_a_value_is_text(monkeypatch, value):
    monkeypatch.setenv("V", value)
    assert parse_spec(STACK + "server:\n  api_key_file: ${V}", "x").server.api_key_file == value


def test_two_dollars_keep_the_characters():
    assert parse_spec(STACK + "  draft: ./$${X}.gguf", "x").models[0].draft.source == "./${X}.gguf"


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("${UNSET}", "the variable UNSET is not set"),
        ("${EMPTY}", "the variable EMPTY is empty"),
        ("${X}", "The value comes from the variable X"),
        ("$N", "For a variable, write ${N}"),
        ("${N-1}", "a variable is written"),
        ("${UNSET:-${N}}", "no braces in the default"),
        ("${PWD}", "Write ./"),
        ("${MY_TOKEN}", "MY_TOKEN seems to hold a secret"),
        ("[${N}]", "put quotes around a variable"),
    ],
)
def test_a_mistake_is_named_once_at_its_line(typed, words):
    (line,) = refusal(f"{STACK}  context: {typed}").splitlines()
    assert line.startswith("dev.yaml:4: ")
    assert words in line


@pytest.mark.parametrize("name", [*Intent().as_variables(), "PATH", "PULUMI_BACKEND_URL"])
def test_what_pulumi_would_see_otherwise_is_refused(name):
    assert "another value in Pulumi" in refusal(f"{STACK}  context: ${{{name}:-512}}")


def test_an_unset_variable_that_is_overridden_is_no_mistake(stack):
    stack(STACK + "  context: ${UNSET}", "base")
    assert load_spec(stack("extends: base\nmodels: {context: 512}")).models[0].context == 512


def test_a_variable_may_name_the_base(stack):
    stack(STACK, "x")
    assert load_spec(stack("extends: ${X}")) == parse_spec(STACK, "x")


def test_the_kept_folders_need_no_other_variable(stack):
    assert load_sections(KeepSections, stack(STACK + "  context: ${UNSET}\nkeep: a")).keep == ("a",)


def test_a_sites_list_of_models_reads_no_variable():
    assert parse_as(ModelList, "models: ./${X}", "list").models[0].source == "./${X}"


def test_variables_count_towards_the_limit(monkeypatch):
    monkeypatch.setenv("V", "a" * 100_000)
    assert "2,000,000 characters" in refusal(f"{STACK}  draft: {'${V}' * 50_000}")


@pytest.mark.parametrize(
    "text",
    [
        SIGNED + "https://models.example/${MY_TOKEN}/a.gguf",
        STACK + "mirrors:\n  conda: https://conda.example/t/${MY_TOKEN}/conda-forge",
        STACK + "mirrors:\n  pypi: https://${MY_TOKEN}@pypi.example/simple",
        STACK + "server:\n  api_key: ${MY_TOKEN} and more",
    ],
)
def test_a_secret_that_would_be_stored_is_refused_unseen(text):
    assert SECRET not in refusal(text)


def test_what_the_release_passed_through_keeps_its_text(stack):
    assert load_spec(stack(PASSED_THROUGH)) == parse_as(Spec, PASSED_THROUGH, "x")


@pytest.mark.exhaustive
@pytest.mark.parametrize("text", [PASSED_THROUGH, EXISTING], ids=["slurm", "existing"])
def test_the_release_itself_reads_those_places_alike(stack, text):
    program = (
        "import sys; from llamalift.spec.load import parse_spec;"
        "print(parse_spec(sys.stdin.read(), 'x').model_dump_json(exclude_unset=True))"
    )
    command = [assets.released("0480b24"), "-I", "-c", program]
    released = subprocess.run(command, input=text, text=True, capture_output=True, check=True)
    ours = load_spec(stack(text)).model_dump(mode="json", exclude_unset=True)
    assert ours == json.loads(released.stdout)


def test_an_existing_engines_path_is_the_hosts():
    assert parse_spec(EXISTING, "x").engine.path == "${X}/llama-server"


@pytest.mark.parametrize(
    "text",
    [
        PASSED_THROUGH,
        STACK + "  context: ${N}\n  alias: 12.10\n  draft: ./$${N}.gguf\n  kv:\nserver:",
        STACK + "  alias: 'null'\n  extra_args: >\n    --temp 1 # why\n    --top-k 2\nkeep: []",
        STACK + "server:\n  api_key: ${MY_TOKEN}",
        STACK + "hooks:\n  local: 'curl -H \"Authorization: Bearer $KEY\" http://a/b?c=$D'",
        STACK.replace("a/b", "https://huggingface.co/a/b/resolve/main/c.gguf?download=true"),
        SIGNED + "https://me:${MY_TOKEN}@models.example/a.gguf?signature=${MY_TOKEN}",
        SIGNED + "${ADDRESS}",
    ],
    ids=lambda text: text[-25:],
)
def test_the_merged_file_loads_to_the_same_spec_without_a_secret(stack, tmp_path, text):
    shown = show_text(load_merged(stack(text)).root, tmp_path)
    assert "s3cr3t" not in shown
    assert load_spec(stack(shown, "copy")) == load_spec(stack(text))


@pytest.mark.parametrize(
    "text",
    [
        STACK + "server: {api_key: typed-s3cr3t}",
        STACK + "server:\n  api_key: key-${MY_TOKEN:-typed-s3cr3t}",
        STACK + "mirrors: {conda: 'https://conda.example/t/typed-s3cr3t/conda-forge'}",
        STACK + f"hooks: {{local: echo {SECRET}}}",
        SIGNED + "https://me:typed-s3cr3t@${X}.example/a.gguf",
        SIGNED + "${UNSET:-https://models.example}/a.gguf?a=${X}&signature=typed-s3cr3t",
    ],
    ids=lambda text: text[-25:],
)
def test_a_secret_that_is_typed_is_hidden(stack, tmp_path, text):
    shown = show_text(load_merged(stack(text)).root, tmp_path)
    assert "s3cr3t" not in shown
    assert "[hidden]" in shown


@given(st.text("a1 \t\n\r#:-'\"`|.\\\xa0\u200b\u201c\u201d\u2028\x85\xe9", min_size=1, max_size=12))
@settings(max_examples=100, deadline=None)
def test_the_merged_file_keeps_each_character_of_a_script(script):
    path = assets.ROOT / "x.yaml"
    root = read_with_bases(json.dumps({"hooks": {"local": script}, "keep": "a"}), path).root
    copy = read_with_bases(show_text(root, path.parent), path).root.plain()
    assert copy["hooks"]["local"].rstrip("\n") == root.plain()["hooks"]["local"].rstrip("\n")
