"""Renting and stopping, below Pulumi. These machines become active, and never answer SSH."""

import shutil

import pytest

from llamalift.errors import BadInput, LlamaliftError
from llamalift.project import records
from llamalift.project.project import Project
from llamalift.targets.errors import LaunchInDoubt, OtherAccount, StillBilling
from tests.standins.cloud import Refusal
from tests.support.plans import plan
from tests.support.renting import hurry, release, status_of, target, up


@pytest.fixture
def project(user, cloud, monkeypatch):
    hurry(monkeypatch.setattr)
    return Project(user.project)


def rent(project):
    with pytest.raises(StillBilling, match=r"No SSH(.|\n)*still billing, at \$") as caught:
        up(project, timeouts={"ssh": 0.01, "lag": 60})
    return caught.value.machine


def test_a_recorded_machine_is_adopted_and_not_rented_twice(project, cloud):
    assert rent(project).id == rent(project).id
    assert len(cloud.deployments) == 1


def test_a_stop_is_confirmed_also_while_the_machine_boots(project, cloud):
    machine = rent(project)
    cloud.deployments[0].status, cloud.deployments[0].reads = "provisioning", 0
    release(project, machine)
    assert (cloud.billing, records.load(project)) == ([], [])


def test_a_stop_that_is_not_confirmed_fails_and_keeps_the_record(project, cloud):
    machine = rent(project).model_copy(update={"stop_timeout": 0.5})
    cloud.held.add("stopping")
    with pytest.raises(LlamaliftError, match="may still be billing"):
        release(project, machine)
    assert [each.id for each in records.load(project)] == [machine.id]


def test_a_stray_404_does_not_pass_for_a_confirmed_stop(project, cloud):
    machine = rent(project).model_copy(update={"lag": 0})
    cloud.faults[f"GET /deployments/{machine.id}"] = [Refusal(404, "not_found", "not found")]
    release(project, machine)
    assert cloud.billing == []


def test_a_machine_whose_ssh_key_is_lost_is_not_waited_for(project, cloud):
    rent(project)
    shutil.rmtree(project.ensure_state())
    with pytest.raises(LlamaliftError, match=r"was lost.*llamalift down -s dev"):
        up(project)


def test_a_new_machine_that_our_key_cannot_be_tried_on_blocks_a_second_launch(project, cloud):
    cloud.faults[cloud.LAUNCH] = ["drop"]
    for _ in range(2):
        with pytest.raises(LaunchInDoubt, match="got no answer") as caught:
            up(project, timeouts={"boot": 0.1, "ssh": 0.1})
        assert f"--machine {cloud.deployments[0].id}" in str(caught.value)
    assert len(cloud.deployments) == 1


def test_a_machine_whose_guard_cannot_be_armed_is_not_left_billing(project, cloud):
    with pytest.raises(LlamaliftError, match=r"No SSH(.|\n)*guard could not be armed"):
        up(project, timeouts={"ssh": 0.01}, guard={"max_hours": 1, "enforce": "host"})
    assert (cloud.billing, len(cloud.deployments), records.load(project)) == ([], 1, [])


def test_a_404_under_another_accounts_key_does_not_mean_gone(project, cloud, monkeypatch):
    machine = rent(project).model_copy(update={"lag": 0})
    monkeypatch.setenv(*next(iter(cloud.OTHER_ACCOUNT.items())))
    with pytest.raises(OtherAccount, match="another quantacloud account"):
        status_of(project, machine)


def test_a_new_limit_that_has_passed_already_is_refused(project, cloud):
    machine = rent(project)
    old = machine.model_copy(update={"launched_at": machine.launched_at - 36000, "host_key": "a"})
    rented = target(project, old)
    rented.require_time_left(old, plan(guard={"max_hours": 11, "enforce": "host"}))
    with pytest.raises(BadInput, match="would stop the machine at once"):
        rented.require_time_left(old, plan(guard={"max_hours": 8, "enforce": "host"}))


@pytest.mark.parametrize("lost", ["state", "checkout's"])
def test_the_record_survives_the_loss_of_either_copy(project, cloud, lost):
    machine = rent(project)
    shutil.rmtree(project.ensure_state().parents[1] if lost == "state" else project.private)
    assert [each.id for each in records.load(Project(project.root))] == [machine.id]
