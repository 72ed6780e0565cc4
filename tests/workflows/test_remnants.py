"""A container that has stopped and is not deleted, on each cloud that rents containers."""

import json
import shutil
from types import SimpleNamespace

import pytest

from llamalift.cli.render.output import Output
from llamalift.cli.render.stack.status import show_status
from llamalift.errors import BadInput
from llamalift.project import records
from llamalift.project.keys import project_ssh_key
from llamalift.project.project import Project
from llamalift.values.intent import Intent
from llamalift.values.machine import Address, Limits
from llamalift.workflows.down.workflow import DownOptions, down, down_only_running
from llamalift.workflows.machine.shell import LogRequest, prepare_shell, stream_log
from llamalift.workflows.reap.reap import ReapRequest, reap
from llamalift.workflows.stack import MachineEnded, Stack
from llamalift.workflows.status.workflow import status
from tests.support.containers import CONTAINER_CLOUDS, launch_container
from tests.support.stacks import state_with, unknown_to_pulumi

pytestmark = pytest.mark.usefixtures("hurried")
YES = Intent(yes=True)


@pytest.fixture(params=CONTAINER_CLOUDS)
def name(request):
    return request.param


@pytest.fixture
def cloud(clouds, name):
    cloud = clouds(name)
    cloud.intervals = {"any": 0, "launch": 0}
    return cloud


@pytest.fixture
def leave(project, cloud, name):
    """Leaves a remnant, and returns its machine."""

    def leave(project=project, *, recorded=True, **changes):
        machine = launch_container(project, name, **changes)
        cloud.halt(cloud.deployments[-1])
        if not recorded:
            records.forget(project, machine)
        return machine

    return leave


def run_reap(console, **flags):
    bench = SimpleNamespace(machines=(), problems=[], overruns=[], project=lambda project: None)
    result = reap(ReapRequest(**flags), Intent(), console, bench, lambda _: None)
    assert result.problems == []
    return {finding.id: finding.verdict for finding in result.findings}


def test_status_shows_it_at_the_price_of_its_disk_alone(project, leave, console, capsys):
    machine = leave()
    found = status(unknown_to_pulumi(project), Intent(), console)
    show_status(Output(as_json=True), found)
    shown = json.loads(capsys.readouterr().out)
    assert shown["state"] == "gone"
    assert shown["remnant"]["usd_per_hour"] < machine.price / 10


def test_its_cost_ends_at_the_deadline_at_which_it_stopped_itself(project, leave, console):
    machine = leave(limits=Limits(max_hours=0.25, enforce="host"), armed="yes")
    down(unknown_to_pulumi(project), YES, console, print)
    assert records.history_of(project, machine).hours() == pytest.approx(0.25)


@pytest.mark.parametrize("recorded", [True, False])
def test_down_deletes_it(project, cloud, leave, console, recorded):
    machine = leave(recorded=recorded)
    result = down_only_running(project, Intent(), console, print, DownOptions())
    assert [outcome.machine.id for outcome in result.outcomes] == [machine.id]
    assert (cloud.billing, records.load(project), len(console.questions)) == ([], [], 1)


@pytest.mark.parametrize("name", ["runpod"])
def test_kept_folders_that_the_stop_erased_hold_nothing_up(project, cloud, leave, console):
    leave(keep=("results",), host_key="ssh-ed25519 AAAA")
    assert down(unknown_to_pulumi(project), YES, console, print).failures == []
    assert cloud.billing == []


@pytest.mark.parametrize("name", ["vast"])
@pytest.mark.parametrize("recorded", [True, False])
def test_kept_folders_on_its_disk_go_only_with_discard(project, cloud, leave, console, recorded):
    project.stack_file("dev").write_text("machine: {cloud: vast}\nkeep: [results]\n")
    machine = leave(recorded=recorded, host_key="ssh-ed25519 AAAA")
    stack = unknown_to_pulumi(project)
    assert run_reap(console) == {machine.id: "running"}
    assert "--discard" in str(down(stack, YES, console, print).failure)
    assert len(cloud.billing) == 1
    assert down(stack, YES.having(discard=True), console, print).failures == []
    assert cloud.billing == []


@pytest.mark.parametrize("recorded", [True, False])
def test_reap_deletes_it_but_not_in_a_dry_run(cloud, leave, console, recorded):
    machine = leave(recorded=recorded)
    assert (run_reap(console, dry_run=True), len(cloud.billing)) == ({machine.id: "overdue"}, 1)
    assert (run_reap(console), cloud.billing) == ({machine.id: "stopped"}, [])


def test_one_of_a_launch_that_got_no_answer_is_deleted(project, cloud, leave, console):
    leave(id=None)
    down(unknown_to_pulumi(project), YES, console, print)
    assert cloud.billing == []


def test_a_colleagues_is_only_listed(project, cloud, leave, console, tmp_path, monkeypatch):
    with monkeypatch.context() as theirs:
        theirs.setenv("XDG_STATE_HOME", str(tmp_path / "their state"))
        machine = leave(Project(shutil.copytree(project.root, tmp_path / "clone")))
    records.forget(project, own := leave())
    assert run_reap(console) == {machine.id: "not ours", own.id: "stopped"}
    down(unknown_to_pulumi(project), YES, console, print)
    assert [each.id for each in cloud.billing] == [machine.id]


def test_a_protected_one_is_kept(project, cloud, leave, console):
    machine = leave(protect=True)
    assert run_reap(console) == {machine.id: "running"}
    with pytest.raises(BadInput, match="protected"):
        down(unknown_to_pulumi(project), YES, console, print)
    assert len(cloud.billing) == 1


def test_one_that_runs_again_counts_as_billing_again(project, cloud, leave, console):
    machine, running = leave(), cloud.stranger().status
    status(unknown_to_pulumi(project), Intent(), console)
    assert records.history_of(project, machine).ended_at
    cloud.deployments[0].status = running
    run_reap(console)
    assert records.history_of(project, machine).ended_at is None


def test_logs_and_ssh_say_that_it_has_stopped(project, leave):
    machine = leave(address=Address(host="127.0.0.1", port=9, user="root"))
    state = state_with(machine)
    state.keys[machine.name]["ssh_key"] = project_ssh_key(project)
    stack = Stack(project, "dev", state)
    with pytest.raises(MachineEnded, match="has stopped, and its disk may still bill"):
        stream_log(stack, LogRequest("server", 5), Intent(), print)
    with pytest.raises(MachineEnded, match="has stopped"):
        prepare_shell(stack, [], Intent(), is_terminal=False)
