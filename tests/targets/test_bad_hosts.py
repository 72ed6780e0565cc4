"""Giving a bad host back, remembering it and taking the next, on each cloud, below Pulumi."""

import shutil
import threading
import time
from pathlib import Path

import pytest

from llamalift.errors import LlamaliftError
from llamalift.project import records
from llamalift.project.project import Project
from llamalift.targets.bad_hosts import arrival, memory
from llamalift.targets.errors import StillBilling
from llamalift.values.clouds import CLOUDS
from tests.standins.gpu_hosts import busy, gpu, hand_out
from tests.support.plans import plan
from tests.support.renting import down, hurry, target, up

exhaustive = pytest.mark.exhaustive
FIRST, *OTHERS = CLOUDS
BROKEN_DRIVER = {"bin/nvidia-smi": b"#!/bin/sh\necho No devices were found; exit 6\n"}


@pytest.fixture
def project(doorways, user, monkeypatch):
    hurry(monkeypatch.setattr, tries_gpus=True)
    monkeypatch.setattr(arrival, "LASTING_SECONDS", 0)
    monkeypatch.setattr(arrival, "LATE_DRIVER_SECONDS", 0)
    return Project(user.project)


@pytest.fixture
def start(clouds):
    def start(name, *gpus):
        cloud = clouds(name)
        cloud.intervals = {"any": 0, "launch": 0}
        if gpus:
            hand_out(cloud, *gpus)
        return cloud

    return start


def reasons(project):
    return [each.reason for each in records.all_histories(project) if each.ended_at]


@pytest.mark.parametrize("name", [FIRST, *(pytest.param(n, marks=exhaustive) for n in OTHERS)])
def test_a_gpu_in_use_is_stopped_before_the_next_machine_is_rented(project, start, name):
    cloud, at_launch = start(name, busy(), gpu()), []

    def watch(progress):
        if progress.text.startswith("launching"):
            at_launch.extend(cloud.billing)

    machine = up(project, report=watch, cloud=name)
    assert ([each.id for each in cloud.billing], at_launch) == ([machine.id], [])
    assert reasons(project) == [
        "it was given back, since its GPU is in use, with 47,210 of 49,140 MiB taken"
    ]


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        ({"cuda": ("cuInit", 999)}, "cuInit gives CUDA_ERROR_UNKNOWN (999)"),
        pytest.param({"mib": (24564,)}, "24,564 MiB, not the RTX A6000", marks=exhaustive),
        pytest.param(None, "nvidia-smi fails: No devices were found", marks=exhaustive),
    ],
)
def test_the_user_hears_why_and_which_try_it_was(project, start, bad, words):
    said = []
    start("quantacloud", gpu(**bad) if bad else BROKEN_DRIVER, gpu())
    up(project, warn=said.append)
    assert words in said[0]
    assert said[0].endswith("It no longer bills. That was try 1 of 3.")


def test_the_last_error_lists_each_machine_and_the_cost(project, start):
    cloud = start("quantacloud", busy())
    for offer in cloud.offers:
        offer["priceHourly"] *= 10_000
    cloud.balance = 10**6
    with pytest.raises(LlamaliftError) as failure:
        up(project, tries=2)
    first, second, cost, tries, end = str(failure.value).splitlines()
    assert [first.split()[0], second.split()[0]] == [each.id for each in cloud.deployments]
    spent = sum(each.spend() for each in records.all_histories(project))
    assert (spent > 0.01, cost) == (True, f"Together those machines cost about ${spent:.2f}.")
    assert "machine.tries (2) is used up" in tries
    assert (end, cloud.billing) == ("No machine is billing.", [])


@exhaustive
def test_the_only_type_is_tried_again(project, start):
    cloud = start("quantacloud", busy(), gpu())
    up(project, gpu="rtx-a6000")
    assert [each.status for each in cloud.deployments] == ["terminated", "active"]


@exhaustive
def test_the_next_up_and_plan_begin_with_another_type(project, start):
    start("quantacloud", busy(), gpu())
    up(project)
    down(project)
    planned = target(project, plan()).rank_offers(plan())
    assert [each.price for each in planned] == [0.79, 0.48, 2.59]
    assert up(project).offer == planned[0]


def test_a_named_host_is_left_out_of_the_next_search(project, start):
    cloud = start("vast", busy(), gpu())
    up(project, cloud="vast")
    down(project)
    up(project, cloud="vast")
    bad, *later = (each.offer["machine_id"] for each in cloud.deployments)
    assert bad not in later
    assert cloud.queries[-1]["machine_id"] == {"notin": [bad]}


def test_a_fabric_manager_that_is_late_is_waited_for(project, start, monkeypatch):
    monkeypatch.setattr(arrival, "LATE_DRIVER_SECONDS", 600)
    cloud = start("quantacloud", gpu(("cuInit", 802, 1, True)))
    up(project)
    (rental,) = cloud.deployments
    assert Path(rental.host.home, "cuda-has-failed").exists()


@exhaustive
def test_a_gpu_that_is_known_to_be_bad_gets_no_second_look(project, start, monkeypatch):
    same = busy()
    start("quantacloud", same, same, gpu())
    with pytest.raises(LlamaliftError):
        up(project, tries=1)
    monkeypatch.setattr(arrival, "LASTING_SECONDS", 600)
    said = []
    up(project, report=said.append)
    assert len(reasons(project)) == 2
    assert not [each for each in said if "looking again" in each.text]


@exhaustive
def test_an_own_image_with_no_driver_is_no_bad_host(project, start):
    cloud = start("lambda", BROKEN_DRIVER)
    up(project, cloud="lambda", image="lambda-stack-22-04")
    assert (len(cloud.deployments), memory.recall()) == (1, [])


def test_a_protected_machine_is_kept_with_a_warning(project, start):
    cloud, said = start("quantacloud", busy()), []
    up(project, warn=said.append, protect=True)
    assert len(cloud.deployments) == len(cloud.billing) == 1
    assert "is kept for machine.protect, although its GPU is in use" in said[0]


@pytest.mark.parametrize("records_are_lost", [False, True])
def test_a_machine_that_has_served_is_kept(project, start, records_are_lost):
    cloud = start("lambda", gpu())
    machine = up(project, cloud="lambda")
    home = Path(cloud.billing[0].host.home)
    (home / "bin/nvidia-smi").write_bytes(busy()["bin/nvidia-smi"])
    if records_are_lost:
        (home / ".llamalift" / machine.label / "server").mkdir()
        for folder in (project.ensure_state(), project.private):
            shutil.rmtree(folder / "machines")
    assert up(project, cloud="lambda").id == machine.id


@exhaustive
def test_after_an_interrupt_in_the_check_the_bill_is_named(project, start, monkeypatch):
    monkeypatch.setattr(arrival, "LASTING_SECONDS", 600)
    cloud, cancel = start("quantacloud", busy()), threading.Event()

    def interrupt(progress):
        if "looking again" in progress.text:
            cancel.set()

    with pytest.raises(StillBilling, match="Interrupted"):
        up(project, report=interrupt, cancel=cancel)
    assert len(cloud.billing) == 1


@exhaustive
def test_a_bad_host_whose_stop_is_not_confirmed_is_followed_by_no_other(project, start):
    cloud = start("quantacloud", busy())
    cloud.held.add("stopping")
    with pytest.raises(StillBilling, match=r"its GPU is in use(.|\n)*not confirmed the stop"):
        up(project, timeouts={"stop": 0.2})
    assert len(cloud.deployments) == 1


def test_a_fault_that_the_cloud_shows_is_not_waited_out(project, start):
    cloud = start("vast")
    cloud.offer_of(102)["fate"] = "offline"
    cloud.offers = [cloud.offer_of(102), cloud.offer_of(109)]
    assert up(project, cloud="vast", timeouts={"boot": 3600}).offer.host_id == "109"
    assert "offline" in reasons(project)[0]


def test_a_pull_that_never_ends_is_remembered(project, start):
    cloud = start("vast")
    cloud.offers = [cloud.offer_of(107)]
    with pytest.raises(LlamaliftError, match=r"not up after(.|\n)*No other offer fits"):
        up(project, cloud="vast", timeouts={"boot": 0.2})
    with pytest.raises(LlamaliftError, match="Hosts that were given back are left out"):
        up(project, cloud="vast")


@pytest.mark.parametrize("name", [name for name, row in CLOUDS.items() if row.rents_containers])
def test_a_container_whose_ssh_never_comes_is_given_back(project, start, name):
    cloud = start(name)
    cloud.make_host = None
    with pytest.raises(LlamaliftError, match=r"SSH did not answer(.|\n)*No machine is billing"):
        up(project, cloud=name, tries=2, timeouts={"ssh": 0.1})
    assert (len(cloud.deployments), cloud.billing) == (2, [])


@exhaustive
def test_the_next_machine_has_all_of_max_hours(project, start, monkeypatch):
    monkeypatch.setattr("llamalift.targets.rented.boot.arm_guard", lambda target, machine: machine)
    start("quantacloud", busy(), gpu())
    machine = up(project, guard={"max_hours": 1, "enforce": "reap"})
    given_back = records.all_histories(project)[0].ended_at
    assert given_back + 3600 < target(project, machine).ends_at(machine) < time.time() + 3600


def test_a_new_machine_is_looked_at_over_its_first_login(project, start):
    cloud = start("quantacloud", gpu())
    up(project)
    transports = cloud.billing[0].host._transports
    assert sum(each.auth_handler is not None for each in transports) == 1
