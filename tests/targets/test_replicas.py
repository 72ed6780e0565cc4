"""Replicas that are rented at the same moment, below Pulumi."""

import os
import signal
from contextlib import suppress

import pytest

from llamalift.clouds import open_cloud
from llamalift.project import records
from llamalift.project.project import Project
from llamalift.targets.rented.lost_record import find_tagged
from llamalift.targets.rented.siblings import siblings_of
from llamalift.values.clouds import CLOUDS
from llamalift.values.machine import replica_name
from tests.standins.cloud import Cut
from tests.support import renting
from tests.support.operator import Operator

pytestmark = pytest.mark.usefixtures("doorways")


@pytest.fixture
def project(user, monkeypatch):
    renting.hurry(monkeypatch.setattr)
    return Project(user.project)


@pytest.fixture
def start(clouds):
    def start(name):
        cloud = clouds(name)
        cloud.intervals = {"any": 0, "launch": 0}
        return cloud

    return start


def ids(machines):
    return sorted(str(each.id) for each in machines)


@pytest.mark.parametrize("name", CLOUDS)
def test_each_replica_gets_a_machine_with_one_launch(project, start, name):
    cloud = start(name)
    machines = renting.up_replicas(project, cloud=name)
    assert ids(machines) == ids(cloud.billing) == ids(records.load(project))
    assert (len(set(ids(machines))), cloud.calls.count(cloud.LAUNCH)) == (3, 3)
    renting.down(project)
    assert (cloud.billing, cloud.leftovers()) == ([], [])
    assert len([each for each in records.all_histories(project) if each.ended_at]) == 3


@pytest.mark.parametrize(("count", "pause"), [(1, 1.5), (4, 6), (100, 10)])
def test_more_replicas_ask_less_often_whether_each_has_booted(project, count, pause):
    found = [siblings_of(project, "dev", replica_name("llama", n + 1)) for n in range(count)]
    assert {each.boot_pause for each in found} == {pause}


def test_stopping_one_replica_leaves_the_others_their_group_and_key(project, start):
    aws = start("aws")
    first, second = renting.up_replicas(project, 2, cloud="aws")
    renting.release(project, second)
    assert ids(aws.billing) == [first.id]
    assert [first.label in each for each in aws.leftovers() if each.startswith("llama")] == [
        True
    ] * 2


def test_the_next_cloud_is_taken_when_a_quota_runs_out(project, start):
    start("aws").quotas = {("us-east-1", "g", False): 8}
    other = start("quantacloud")
    other.offers = [each for each in other.offers if each["priceHourly"] == 0.79]
    machines = renting.up_replicas(project, cloud=["aws", "quantacloud"], max_price=0.8)
    assert sorted(each.cloud for each in machines) == ["aws", "aws", "quantacloud"]


@pytest.mark.parametrize("faults", [["drop"] * 3, ["lost", "drop"], [None, "lost", None]])
def test_lost_launches_on_a_cloud_with_no_tags_end_with_a_machine_each(project, start, faults):
    cloud = start("quantacloud")
    cloud.faults[cloud.LAUNCH] = list(faults)
    machines = renting.up_replicas(project)
    assert len(cloud.billing) == 3
    assert ids(machines) == ids(cloud.billing)


def test_each_replica_has_a_volume_of_its_own(project, start):
    cloud = start("runpod")
    machines = renting.up_replicas(project, cloud="runpod", volume=True)
    assert len({each.volume.id for each in machines}) == len(cloud.volumes) == 3


def test_tags_tell_which_replica_a_machine_with_no_record_is(project, start):
    start("runpod")
    renting.up_replicas(project, 2, cloud="runpod")
    found = [find_tagged(project, "dev", "runpod", each) for each in open_cloud("runpod").billing()]
    assert sorted(each.name for each in found) == ["llama", "llama.replica-2"]


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", CLOUDS)
def test_broken_at_any_call_there_are_never_more_machines_than_replicas(start, user, name):
    """Threads take turns as they like, so a call's number stands for a moment, not for one call."""
    cloud, root = start(name), user.project
    pids = []

    def kill():
        with suppress(ProcessLookupError):
            os.kill(pids[-1], signal.SIGKILL)

    with Operator(name) as operator:
        assert operator.run("up_replicas", root) == 0
        calls = len(cloud.calls)
        assert operator.run("down", root) == 0
        faults = ["500 after", "lost", Cut(kill, after=False), Cut(kill, after=True)]
        cases = [(number, fault) for number in range(calls) for fault in faults]
        for index, (number, fault) in enumerate(cases):
            case = f"{fault} at call {number}"
            cloud.reset()
            cloud.faults[number] = [fault]
            assert operator.run("up_replicas", root, pids.append) != 2, case
            cloud.faults.clear()
            assert len(cloud.billing) <= len(records.load(Project(root))) <= 3, case
            # Every third time, `down` must do with no `up` before it.
            if index % 3:
                assert operator.run("up_replicas", root) == 0, case
                assert ids(cloud.billing) == ids(records.load(Project(root))), case
                assert len(cloud.billing) == 3, case
            assert operator.run("down", root) == 0, case
            assert (cloud.billing, cloud.leftovers()) == ([], []), case
    print(f"{name}: {len(cases)} cases at {calls} calls")
