"""Renting and stopping, below Pulumi. These machines become active, and never answer SSH."""

import shutil
import threading

import pytest

from llamalift.errors import BadInput, LlamaliftError
from llamalift.project import records
from llamalift.project.acquire import Acquisition, StillBilling
from llamalift.project.keys import project_ssh_key
from llamalift.project.project import Project
from llamalift.project.release import release, status_of
from llamalift.values.progress import ignore
from tests.standins.quantacloud import OTHER_KEY, Refusal
from tests.support.plans import plan


@pytest.fixture
def project(user, cloud):
    return Project(user.project)


def acquire(project, **machine):
    stack, key = plan(machine=machine, timeouts={"ssh": 0.01}), project_ssh_key(project)
    return Acquisition(project, "dev", "llama", stack, key, ignore, threading.Event()).acquire()


def rent(project, **machine):
    with pytest.raises(StillBilling, match=r"No SSH(.|\n)*still billing, at \$") as caught:
        acquire(project, **machine)
    return caught.value.machine


def test_a_recorded_machine_is_adopted_and_not_rented_twice(project, cloud):
    assert rent(project).id == rent(project).id
    assert len(cloud.deployments) == 1


def test_a_stop_is_confirmed_also_while_the_machine_boots(project, cloud):
    machine = rent(project)
    cloud.deployments[0].status, cloud.deployments[0].reads = "provisioning", 0
    release(project, machine, ignore)
    assert (cloud.billing, records.load(project)) == ([], [])


def test_a_stop_that_is_not_confirmed_fails_and_keeps_the_record(project, cloud):
    machine = rent(project).model_copy(update={"stop_timeout": 0.5})
    cloud.held.add("stopping")
    with pytest.raises(LlamaliftError, match="may still be billing"):
        release(project, machine, ignore)
    assert [each.id for each in records.load(project)] == [machine.id]


def test_a_404_under_another_accounts_key_does_not_mean_gone(project, cloud, monkeypatch):
    machine = rent(project).model_copy(update={"launched_at": 0})
    monkeypatch.setenv("QUANTACLOUD_API_KEY", OTHER_KEY)
    with pytest.raises(BadInput, match="another quantacloud account"):
        status_of(machine)


@pytest.mark.parametrize(("limit", "price"), [({"max_price": 1}, 0.79), ({}, None)])
def test_a_sold_out_offer_gives_way_to_a_dearer_one_only_under_a_limit(
    project, cloud, limit, price
):
    cloud.faults["POST /deployments"] = [Refusal(400, "offer_unavailable", "gone")]
    with pytest.raises(LlamaliftError, match="still billing" if price else "sold out"):
        acquire(project, **limit)
    assert [each.offer["priceHourly"] for each in cloud.billing] == [price] * bool(price)


def test_a_lost_answer_never_leads_to_a_second_machine(project, cloud):
    cloud.faults["POST /deployments"] = ["drop"]
    for _ in range(2):
        with pytest.raises(LlamaliftError, match="got no answer") as caught:
            acquire(project)
        assert f"--machine {cloud.deployments[0].id}" in str(caught.value)
    assert len(cloud.deployments) == 1

    cloud.end(cloud.deployments[0])
    records.save(project, records.load(project)[0].model_copy(update={"launched_at": 0}))
    assert rent(project).id == cloud.deployments[1].id


def test_an_unanswered_launch_is_remembered_though_no_machine_shows_yet(project, cloud):
    cloud.faults["POST /deployments"] = ["html"]
    with pytest.raises(LlamaliftError, match="may yet start billing"):
        acquire(project)
    assert [each.id for each in records.load(project)] == [None]


def test_a_stray_404_does_not_pass_for_a_confirmed_stop(project, cloud):
    machine = rent(project).model_copy(update={"launched_at": 0})
    cloud.faults[f"GET /deployments/{machine.id}"] = [Refusal(404, "not_found", "not found")]
    release(project, machine, ignore)
    assert cloud.billing == []


def test_a_machine_whose_ssh_key_is_lost_is_not_waited_for(project, cloud):
    rent(project)
    shutil.rmtree(project.state)
    with pytest.raises(LlamaliftError, match=r"was lost.*llamalift down -s dev"):
        acquire(project)


def test_a_machine_that_fails_to_boot_is_not_said_to_bill(project, cloud):
    def fail(progress):
        for deployment in cloud.billing:
            cloud.end(deployment, "failed")

    key = project_ssh_key(project)
    with pytest.raises(LlamaliftError, match="no longer bills"):
        Acquisition(project, "dev", "llama", plan(), key, fail, threading.Event()).acquire()
    assert records.load(project) == []


@pytest.mark.parametrize("lost", ["state", "checkout's"])
def test_the_record_survives_the_loss_of_either_copy(project, cloud, lost):
    machine = rent(project)
    shutil.rmtree(project.state.parents[1] if lost == "state" else project.private)
    assert [each.id for each in records.load(Project(project.root))] == [machine.id]
