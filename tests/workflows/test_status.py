"""`status` of stacks whose hosts need not be asked."""

import json
import shutil
from types import SimpleNamespace
from typing import get_args

import pytest

from llamalift.cli.render.output import Output
from llamalift.cli.render.stack.status import show_all, show_status
from llamalift.errors import BadInput
from llamalift.infra.state import PulumiState
from llamalift.values.intent import Intent
from llamalift.values.machine import Limits
from llamalift.workflows.down.workflow import down
from llamalift.workflows.health import Health, State
from llamalift.workflows.stack import Server, Stack
from llamalift.workflows.status.advice import advise
from llamalift.workflows.status.workflow import status, status_of_all
from tests.support.machines import RENTED, changed
from tests.support.plans import plan
from tests.support.renting import release
from tests.support.stacks import rent, unknown_to_pulumi

pytestmark = pytest.mark.usefixtures("cloud", "hurried")


@pytest.fixture
def first_server(project, console):
    return lambda: status(unknown_to_pulumi(project), Intent(), console).servers[0]


def test_a_stack_with_no_machine_is_absent(first_server):
    server = first_server()
    assert (server.health.state, server.machine, server.meter.spend) == ("absent", None, 0)


def test_a_mistyped_stack_is_refused(project, console):
    with pytest.raises(BadInput, match="Did you mean dev"):
        status(unknown_to_pulumi(project, "devv"), Intent(), console)


def test_a_machine_that_was_never_set_up_is_broken_and_bills(first_server, project, cloud):
    rent(project, cloud)
    server = first_server()
    assert (server.health.state, server.is_billing, server.meter.price) == ("broken", True, 0.48)


def test_the_meter_counts_from_the_launch(first_server, project, cloud):
    rent(project, cloud, limits=Limits(max_hours=3, enforce="host"))
    meter = first_server().meter
    assert meter.spend == pytest.approx(0.48, rel=0.05)
    assert meter.seconds_left == pytest.approx(7200, rel=0.05)


def test_a_guard_that_is_not_armed_is_a_problem(first_server, project, cloud):
    rent(project, cloud, limits=Limits(max_hours=3, enforce="host"))
    assert first_server().meter.guard_problem == "It is not armed yet."


def test_a_machine_that_has_ended_is_gone_and_costs_nothing_more(first_server, project, cloud):
    rent(project, cloud)
    cloud.end(cloud.billing[0])
    server = first_server()
    assert (server.health.state, server.is_billing, server.meter.price) == ("gone", False, 0)


def test_a_stack_that_was_taken_down_remembers_why(first_server, project, cloud, console):
    rent(project, cloud)
    down(unknown_to_pulumi(project), Intent(yes=True), console, print)
    assert first_server().meter.history.reason == "it was taken down"


def test_the_projects_other_rented_stacks_are_named(project, cloud, console):
    rent(project, cloud, "other")
    assert status(unknown_to_pulumi(project), Intent(), console).also_rented == ["other"]


def test_all_shows_the_machine_of_a_deleted_project(project, cloud, console):
    machine = rent(project, cloud)
    shutil.rmtree(project.root)
    ((server,),) = (stack.servers for stack in status_of_all(None, Intent(), console))
    assert (server.machine, server.health.reason) == (machine, "its project's folder is gone")
    assert f"down --machine {machine.id}" in console.notes[0]


NEXT = {
    "ready": (Health("ready"), {}, "chat"),
    "ready for embeddings": (Health("ready"), {"embedding": True}, "connect"),
    "ready with no server": (Health("ready"), {"serve": False}, "ssh"),
    "loading": (Health("starting", is_servers_fault=True), {}, "logs --follow"),
    "being set up": (Health("starting"), {"busy": True}, "status"),
    "booting unattended": (Health("starting"), {}, "up"),
    "broken": (Health("broken"), {}, "up"),
    "switched off": (Health("broken", paused=True), {}, "up"),
    "broken with no file": (Health("broken"), {"stack": "deleted"}, "down"),
    "gone": (Health("gone"), {}, "up"),
}


@pytest.mark.parametrize(("health", "facts", "words"), NEXT.values(), ids=NEXT)
def test_each_state_has_its_next_command(project, health, facts, words):
    usual = plan()
    models = [changed(usual.models[0], embedding=facts.get("embedding", False))]
    engine = changed(usual.engine, serve=facts.get("serve", True))
    deployment = SimpleNamespace(plan=changed(usual, models=models, engine=engine))
    stack = Stack(project, facts.get("stack", "dev"), PulumiState(busy=facts.get("busy", False)))
    assert advise(Server(stack, "llama", RENTED, {}, deployment), health).words == words


def test_no_state_is_left_out_of_that_table():
    assert {health.state for health, _, _ in NEXT.values()} | {"absent"} == set(get_args(State))


def test_an_absent_stack_names_up_in_text_and_json(project, console, capsys, monkeypatch):
    monkeypatch.chdir(project.root)
    show_status(Output(as_json=True), status(unknown_to_pulumi(project), Intent(), console))
    printed = capsys.readouterr()
    assert json.loads(printed.out)["next"] == "llamalift up -s dev"
    assert "Next  llamalift up -s dev" in printed.err


def test_a_deleted_projects_machine_is_stopped_by_its_id(project, cloud, console, capsys):
    machine = rent(project, cloud)
    shutil.rmtree(project.root)
    show_all(Output(as_json=True), status_of_all(None, Intent(), console), None)
    (stack,) = json.loads(capsys.readouterr().out)["stacks"]
    assert stack["next"] == f"llamalift down --machine {machine.id}"


def test_all_shows_what_a_stopped_stacks_last_machine_cost(project, cloud, console, capsys):
    release(project, rent(project, cloud))
    show_all(Output(), [status(unknown_to_pulumi(project), Intent(), console)], project)
    assert "about $0.48" in capsys.readouterr().out
