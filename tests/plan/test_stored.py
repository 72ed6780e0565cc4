"""The plan in Pulumi's state, which colleagues read and write with other versions of llamalift."""

import json
from pathlib import Path
from typing import get_args

import pytest
from pydantic import ValidationError

from llamalift.plan.plan import Plan
from llamalift.spec.stack import Mirrors
from llamalift.values.base import Value
from tests.support.plans import plan

RELEASED = json.loads((Path(__file__).parents[1] / "released/0480b24.json").read_text())
# What the release stores of the parts that none of those four plans has.
OTHER_RELEASED_KEYS = {
    "Allocation": "scratch cluster account partition hours gpus gpu cpus memory modules "
    "sbatch_args python",
    "Capacity": "name gpu_mib ram_mib disk_bytes",
    "Certificate": "certificate key",
    "Fitted": "machine room settings context",
    "GatewaySpec": "members tls hostname allow rate_limit",
    "JobPlan": "allocation memory_mib prompt_cache_mib random_port exposed",
    "KeepPlan": "folders name here bucket seconds",
    "PartLocation": "origin locations",
    "SlurmSpec": "scratch cluster account partition hours cpus memory modules sbatch_args "
    "ssh_to_nodes model_list python",
}
MIRROR = "https://hub.example/buckets/programs"


def released(name="aws"):
    return json.loads(json.dumps(RELEASED[name]["inputs"]["plan"]))


def values_in(annotation):
    """Yield each class of value that a type holds, less those that only newer keys hold."""
    if hasattr(annotation, "omitted_at_default"):
        yield annotation
        for name, field in annotation.model_fields.items():
            if name not in annotation.omitted_at_default or name == "fitted":
                yield from values_in(field.annotation)
    for part in get_args(annotation):
        yield from values_in(part)


@pytest.mark.parametrize("name", RELEASED)
def test_a_plan_of_the_release_is_written_back_as_it_was(name):
    assert Plan(**released(name)).plain() == released(name)


def test_a_key_added_to_any_other_part_must_be_omitted_at_its_default():
    parts = {kind.__name__: kind for kind in values_in(Plan)}
    for name, keys in OTHER_RELEASED_KEYS.items():
        always_stored = set(parts[name].model_fields) - set(parts[name].omitted_at_default)
        assert always_stored == set(keys.split()), name


def test_a_newer_key_that_is_set_stays_out_of_the_sections_that_the_release_reads():
    stored = plan(mirrors={"prebuilt": MIRROR}, timeouts={"drain": 0}).plain()
    for section in ("mirrors", "timeouts"):
        assert stored[section].keys() == released()[section].keys()


def test_a_newer_key_that_is_set_is_read_back():
    read = Plan(**plan(mirrors={"prebuilt": MIRROR}, timeouts={"drain": 0}).plain())
    assert (read.mirrors.prebuilt, read.timeouts.drain) == (MIRROR, 0)


def test_a_newer_key_is_also_read_from_within_its_section():
    stored = released()
    stored["mirrors"]["prebuilt"] = MIRROR
    assert Plan(**stored).mirrors.prebuilt == MIRROR


@pytest.mark.parametrize(
    "section", ["machine", "engine", "server", "guard", "cache", "mirrors", "timeouts"]
)
def test_an_unknown_key_in_a_section_is_passed_over(section):
    stored = released()
    stored[section]["of_the_future"] = 1
    stored["new_keys"] = {section: {"also_of_the_future": 1}}
    assert Plan(**stored) == Plan(**released())


def test_an_unknown_key_deep_in_a_section_is_passed_over():
    gateway = {"members": ["ana"], "tls": {"certificate": "a.pem", "key": "b.pem"}}
    written = plan(server={"gateway": gateway})
    stored = written.plain()
    stored["server"]["gateway"]["tls"]["of_the_future"] = 1
    assert Plan(**stored).server.gateway == written.server.gateway


def test_a_value_that_todays_rules_refuse_is_taken_as_it_was_stored():
    stored = released()
    stored["engine"] |= {"install": "of-the-future", "cmake_args": ["-DA=1"]}
    read = Plan(**stored)
    assert (read.engine.install, read.engine.cmake_args) == ("of-the-future", ("-DA=1",))
    assert read.plain() == stored


def test_a_stack_file_still_refuses_an_unknown_key():
    with pytest.raises(ValidationError, match="of_the_future"):
        Mirrors(of_the_future=1)


class Sample(Value):
    omitted_at_default = ("added",)

    old: int = 0
    added: int = 5


@pytest.mark.parametrize(
    ("value", "dump"), [(Sample(), {"old": 0}), (Sample(added=0), {"old": 0, "added": 0})]
)
def test_a_listed_field_is_left_out_only_while_it_has_its_default(value, dump):
    assert value.plain() == value.model_dump() == json.loads(value.model_dump_json()) == dump
