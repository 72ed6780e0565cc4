"""`status` of stacks whose hosts need not be asked."""

import shutil

import pytest

from llamalift.errors import BadInput
from llamalift.values.intent import Intent
from llamalift.values.machine import Limits
from llamalift.workflows.down.workflow import down
from llamalift.workflows.status.workflow import status, status_of_all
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
