"""What a release stored gives the same digests today, so the first `up` restarts nothing.

0480b24.json holds the inputs of four `Server` resources, and the digests that it gave them.
Never write it again: a test that fails here means a restart or a new machine for every user.
"""

import json
from pathlib import Path

import pytest

from llamalift.infra.provider.server import _digest
from llamalift.onhost.server.settings import make_stamp
from llamalift.plan.plan import Plan
from llamalift.targets.rented.guard import guard_digest
from llamalift.targets.rented.launch import preparation_digest
from llamalift.values.machine import Machine

STORED = json.loads(Path(__file__).with_name("0480b24.json").read_text())


@pytest.fixture(params=STORED)
def stored(request):
    return STORED[request.param]


@pytest.fixture
def plan(stored):
    return Plan(**stored["inputs"]["plan"])


@pytest.fixture
def machine(stored):
    return Machine(**stored["inputs"]["machine"])


def test_the_engine_is_not_installed_again(stored, plan):
    assert plan.engine_digest() == stored["engine_digest"]


def test_the_server_is_not_set_up_again(stored, plan):
    assert plan.server_digest() == stored["server_digest"]
    assert _digest(stored["inputs"]) == stored["digest"]


def test_the_machine_is_still_known_as_the_stacks(stored, machine):
    assert machine.owner == stored["owner"]


def test_the_firewall_is_not_set_again(machine, plan):
    assert preparation_digest(machine, plan) == machine.prepared


def test_the_guard_is_not_armed_again(machine, monkeypatch):
    for variable in ("QUANTACLOUD_API_KEY", "LAMBDA_API_KEY"):
        monkeypatch.setenv(variable, "dummy")
    assert guard_digest(machine) == machine.armed


def test_the_record_keeps_every_field(stored, machine):
    record = stored["inputs"]["machine"]
    assert machine.model_dump(mode="json", exclude_unset=True) == record


def test_the_host_does_not_restart_its_server():
    settings = {
        "engine": {"kind": "program", "path": "/absent/llama-server"},
        "files": ["/absent/m.gguf"],
        "argv": ["/absent/llama-server", "-m", "/absent/m.gguf"],
        "bindings": None,
        "port": 8080,
    }
    assert make_stamp(settings, "api-key") == "7025af1fed17723a"
