import json
from pathlib import Path

import pytest
from jsonschema import Draft7Validator
from ruamel.yaml import YAML

from llamalift.spec.load import parse_spec
from llamalift.spec.schema import stack_schema

ROOT = Path(__file__).parents[2]
LENIENT = """\
machine: {cloud: QuantaCloud, gpu: 4090, gpus: "2", max_price: $1.50}
engine: {version: 11223, cmake_args: -DA=1 -DB=2}
models:
  source: hf.co/a/b:q4_k_m
  alias: 12.10
  context: 32k
  kv: Per-Slot
  kv_type: Q8_0
  cpu_experts: All
  draft: a/small
  vision: true
  extra_args: [--temp, 0.7]
server:
"""


def mistakes(text):
    return list(Draft7Validator(stack_schema()).iter_errors(YAML(typ="safe").load(text)))


def test_the_published_schema_is_current(user):
    published = (ROOT / "docs/stack.schema.json").read_text()
    assert published == user.run("schema").ok().stdout, "llamalift schema > docs/stack.schema.json"
    Draft7Validator.check_schema(json.loads(published))


def test_the_manuals_page_is_current(user):
    published, made = (
        (ROOT / "docs/reference/stack-file.md").read_text(),
        user.run("schema", "--markdown"),
    )
    assert published == made.ok().stdout, (
        "llamalift schema --markdown > docs/reference/stack-file.md"
    )
    assert "| None" not in published


@pytest.mark.parametrize(
    "text",
    [
        *(path.read_text() for path in sorted(ROOT.glob("stacks/*.yaml"))),
        LENIENT,
        LENIENT.replace("32k", "32,768"),
        LENIENT.replace("32k", "max"),
        "machine: {cloud: local}\nmodels: a/b",
        "machine: {cloud: local}\nmodels: [a/b]",
    ],
)
def test_it_takes_what_the_reader_takes(text):
    assert parse_spec(text, "x").models
    assert mistakes(text) == []


@pytest.mark.parametrize(
    "text",
    [
        "machine: {max_price: 1}\nguard: {max_hours: 8}",
        "extends: base\nmachine: {gpus: 2}\nmodels: [{context: 32k}]\nguard: off\nserver: null",
        "machine: {cloud: '${CLOUD}', spot: '${SPOT:-no}'}\nmodels: {context: '${CONTEXT}'}",
    ],
)
def test_it_takes_a_base_a_change_to_one_and_variables(text):
    assert mistakes(text) == []


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("server:", "sever:"),
        ("alias", "name"),
        ("Q8_0", "q9"),
        ("32k", "lots"),
        ("32k", "0"),
        ('"2"', "99"),
        ("cloud: QuantaCloud, ", ""),
    ],
)
def test_it_marks_a_mistake(right, wrong):
    assert mistakes(LENIENT.replace(right, wrong))


def test_each_key_of_a_model_is_described():
    keys = stack_schema()["definitions"]["ModelSpec"]["properties"]
    assert [key for key, value in keys.items() if "description" not in value] == []
