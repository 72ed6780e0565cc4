"""The commands, in a project whose stacks share a base and read variables."""

import json

import pytest

from tests.support.local import write_cpu_stack

BASE = """\
machine:
  cloud: local
models:
  context: ${CONTEXT}
server:
  api_key: typed-s3cr3t
"""


@pytest.fixture
def stacks(user):
    folder = user.project / "stacks"
    (folder / "base.yaml").write_text(BASE)
    (folder / "prod.yaml").write_text("extends: base\nmodels: ./tiny.gguf\n")
    user.env["CONTEXT"] = "512"
    return folder


def test_the_merged_file_says_where_each_value_is_from(user, stacks):
    shown = user.run("plan", "-s", "prod", "--merged").ok()
    assert [" ".join(line.split()) for line in shown.text.splitlines()] == [
        "machine:",
        "cloud: local # stacks/base.yaml:2",
        "models:",
        "- context: 512 # stacks/base.yaml:4, $CONTEXT",
        "source: ./tiny.gguf # stacks/prod.yaml:2",
        "server:",
        "api_key: '[hidden]' # stacks/base.yaml:6",
    ]


def test_the_merged_file_as_json(user, stacks):
    shown = user.run("plan", "-s", "prod", "--merged", "--json").ok().json
    assert shown["files"] == ["stacks/prod.yaml", "stacks/base.yaml"]
    assert shown["merged"]["models"] == [{"context": 512, "source": "./tiny.gguf"}]


def test_plan_names_the_line_of_an_unset_variable(user, stacks):
    result = user.run("plan", "-s", "prod", env={"CONTEXT": None})
    result.fails(2, "base.yaml:4: models.context: the variable CONTEXT is not set")


def test_plan_warns_that_an_alias_takes_no_variable(user, stacks):
    user.write_stack(
        "prod", {"extends": "base", "models": {"source": "./tiny.gguf", "alias": "${A}"}}
    )
    (warning,) = user.run("plan", "-s", "prod", "--json").ok().json["warnings"]
    assert warning.startswith("models.alias is ${A} as it stands")


def test_a_mere_base_is_not_listed_as_a_stack(user, stacks):
    listed = user.run("status", "--all", env={"CONTEXT": None}).ok().stdout.split()
    assert "prod" in listed
    assert "base" not in listed


def test_a_stack_neither_reads_nor_writes_its_bases_lock(user, stacks):
    write_cpu_stack(user)
    (stacks / "local.lock.json").write_text("not a lock")
    (stacks / "prod.yaml").write_text("extends: local\n")
    user.run("lock", "-s", "prod").ok()
    assert (stacks / "local.lock.json").read_text() == "not a lock"
    assert json.loads((stacks / "prod.lock.json").read_text())["resolved"]["models"]
