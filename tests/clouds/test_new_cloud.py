"""A new cloud is its client, one row and its stand-in. This file holds all three of one."""

import ast
import json
import os
from dataclasses import replace
from pathlib import Path

import pytest
from pydantic import ValidationError

import llamalift
from llamalift.clouds import open_cloud, rest
from llamalift.clouds.protocol import Cloud, ListedMachine, Status
from llamalift.project import records
from llamalift.project.project import Project
from llamalift.spec.sections.machine import MachineSpec
from llamalift.values.clouds import CLOUDS, CloudInfo, likely_cloud
from llamalift.values.intent import Intent
from llamalift.values.machine import Address, Offer
from llamalift.values.progress import ignore
from llamalift.workflows.reap.sweep import Reaper
from tests.standins.cloud import CloudStandIn, Rental
from tests.support import renting
from tests.support.plans import plan

ROW = CloudInfo(
    name="nimbus",
    client=f"{__name__}:Nimbus",
    key_name="NIMBUS_KEY",
    variables=("NIMBUS_",),
    id_pattern=r"nim-\d+",
)
OFFER = Offer(
    cloud="nimbus",
    id="one",
    gpu="l40s",
    gpu_name="L40S",
    gpus=1,
    gpu_mib=46068,
    price=0.5,
    region="north",
)


class Nimbus(Cloud):
    """The client. It has only the methods that every cloud must."""

    def has_key(self):
        return rest.has_key(self.info.key_name)

    def account(self):
        return self._call("account")

    def offers(self, wanted):
        return [Offer(**row) for row in self._call("offers")]

    def prepare(self, request):
        return request.public_key

    def launch(self, request, prepared):
        return self._call("launch", prepared)

    def status(self, machine_id):
        return next((each.status for each in self._list() if each.id == machine_id), None)

    def billing(self):
        return [each for each in self._list() if each.status.alive]

    def stop(self, machine_id):
        self._call("stop", machine_id)

    def self_stop(self, machine_id):
        return {"headers": {}, "check": self._url("list"), "stop": {"url": self._url("stop")}}

    def _list(self):
        return [
            ListedMachine(row["id"], Status(row["state"], "", row["at"] and Address(**row["at"])))
            for row in self._call("list")
        ]

    def _url(self, call):
        return f"{os.environ['NIMBUS_URL']}/{call}"

    def _call(self, call, body=None):
        headers = {"Key": rest.read_key(self.info.key_name, "in Nimbus's console")}
        return rest.send_request("Nimbus", "POST", self._url(call), {"is": body}, headers)[1]


class NimbusStandIn(CloudStandIn):
    def call_of(self, exchange):
        return exchange.path.strip("/")

    def answer(self, exchange, call):
        given = json.loads(exchange.body)["is"]
        if call == "launch":
            rental = Rental(f"nim-{len(self.deployments)}", "mine", {}, [given], "running")
            rental.host = self.make_host([given]).boot()
            self.deployments.append(rental)
            return 200, rental.id
        if call == "stop":
            self.end(next(each for each in self.deployments if each.id == given))
        rows = [self._row(each) for each in self.deployments]
        return 200, {"account": "mine", "offers": [OFFER.plain()]}.get(call, rows)

    def _row(self, rental):
        if not rental.host:
            return {"id": rental.id, "state": "gone", "at": None}
        at = {"host": rental.host.address, "port": 22, "user": "ubuntu"}
        return {"id": rental.id, "state": "running", "at": at}


@pytest.fixture(autouse=True)
def row(monkeypatch):
    monkeypatch.setitem(CLOUDS, ROW.name, ROW)
    monkeypatch.setenv("NIMBUS_KEY", "dummy-key")


@pytest.fixture
def nimbus(doorways, monkeypatch):
    renting.hurry(monkeypatch.setattr)
    with NimbusStandIn("127.0.0.1", doorways) as standin:
        monkeypatch.setenv("NIMBUS_URL", standin.url)
        yield standin


def test_a_stack_may_name_it_beside_the_others():
    assert MachineSpec(cloud="Nimbus, aws", region="north").clouds == ("nimbus", "aws")


@pytest.mark.parametrize("keys", [{"spot": True}, {"image": "mine"}, {"address": "private"}])
def test_a_key_is_refused_until_its_row_has_a_use_for_it(keys, monkeypatch):
    with pytest.raises(ValidationError, match=next(iter(keys))):
        MachineSpec(cloud="nimbus", **keys)
    able = replace(ROW, keys=frozenset(keys), image_pattern="mine", has_private_addresses=True)
    monkeypatch.setitem(CLOUDS, ROW.name, able)
    MachineSpec(cloud="nimbus", **keys)


def test_its_guard_must_say_who_stops_the_machine():
    with pytest.raises(ValidationError, match="on nimbus a machine that powers itself off"):
        plan(machine={"cloud": "nimbus"}, guard={"max_hours": 1})


def test_its_ids_lead_to_it():
    assert likely_cloud("nim-7") is ROW


def test_the_methods_that_it_leaves_out_do_nothing():
    cloud, wanted = open_cloud("nimbus"), MachineSpec(cloud="nimbus")
    cloud.start("nim-0")
    cloud.delete_prepared("dev")
    cloud.require_unattended_credentials()
    assert cloud.image(OFFER, wanted) is None
    assert cloud.other_costs() == cloud.warnings(wanted, [443]) == []


def test_a_machine_is_rented_from_it_once_then_stopped(nimbus, user):
    project = Project(user.project)
    machine = renting.up(project, cloud="nimbus")
    assert (machine.id, machine.offer, machine.ready) == ("nim-0", OFFER, True)
    assert renting.up(project, cloud="nimbus").id == "nim-0"
    renting.down(project)
    assert (nimbus.billing, records.load(project, "dev")) == ([], [])


def test_reap_finds_what_bills_there(nimbus, user):
    project = Project(user.project)
    renting.up(project, cloud="nimbus")
    reaper = Reaper([project], Intent(), ignore)
    reaper.run()
    assert [(each.cloud, each.id, each.stack) for each in reaper.findings] == [
        ("nimbus", "nim-0", "dev")
    ]


def test_no_other_code_holds_a_clouds_name():
    source = Path(llamalift.__file__).parent
    others = set(source.rglob("*.py")) - {
        *source.glob("clouds/**/*.py"),
        source / "values/clouds.py",
    }
    named = [
        f"{path.relative_to(source)}:{node.lineno}"
        for path in others
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and node.value in CLOUDS
    ]
    assert named == []
