"""What each client tells without being asked by a workflow: its log, warnings and objections."""

import logging

import pytest

from llamalift import debug
from llamalift.clouds import open_cloud, rest
from llamalift.spec.sections.machine import MachineSpec
from llamalift.values.machine import Machine


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("quantacloud", "QuantaCloud: GET /api/v1/account"),
        ("lambda", "Lambda: GET /api/v1/ssh-keys"),
        ("aws", "AWS: sts get_caller_identity in us-east-1"),
    ],
)
def test_a_call_is_logged_once_by_its_name_alone(name, line, clouds, caplog):
    clouds(name)
    with caplog.at_level(logging.DEBUG, logger="llamalift.clouds"):
        open_cloud(name).account()
    assert [each.message for each in caplog.records if each.name.startswith("llamalift")] == [line]


def test_a_key_that_has_been_read_stays_out_of_the_log(monkeypatch):
    monkeypatch.setenv("PLAIN_NAME", "a-key-of-no-known-shape")
    key = rest.read_key("PLAIN_NAME", "somewhere")
    assert debug.redact(f"refused {key}") == f"refused {debug.HIDDEN}"


@pytest.mark.parametrize(
    ("name", "keys", "ports", "warning"),
    [
        ("aws", {}, (), "SSH is open to every address"),
        ("aws", {"allow_ssh_from": "203.0.113.7"}, (443,), None),
        ("aws", {"address": "private"}, (), None),
        ("lambda", {}, (443,), "open port 443"),
        ("lambda", {}, (), None),
        ("quantacloud", {}, (443,), None),
    ],
)
def test_a_cloud_warns_of_its_firewall(name, keys, ports, warning):
    warnings = open_cloud(name).warnings(MachineSpec(cloud=name, **keys), ports)
    assert [warning in each for each in warnings] == ([True] if warning else [])


@pytest.mark.parametrize(
    ("name", "launched", "wanted", "reason"),
    [
        ("aws", {}, {}, None),
        ("aws", {}, {"subnet": "subnet-1", "image": "ami-1"}, "it is in a default subnet"),
        ("aws", {"subnet": "subnet-1"}, {}, "it is in subnet-1"),
        ("aws", {}, {"image": "ami-1"}, "its image is the default one"),
        ("lambda", {"image": "old"}, {"image": "new"}, "its image is old"),
        ("lambda", {}, {"subnet": "subnet-1", "image": "ami-1"}, None),
    ],
)
def test_a_machine_is_unsuited_by_its_own_clouds_keys_alone(name, launched, wanted, reason):
    machine = Machine(stack="dev", name="llama", label="dev", cloud=name, **launched)
    spec = MachineSpec(cloud=["lambda", "aws"], **wanted)
    assert open_cloud(name).why_unsuited(machine, spec) == reason
