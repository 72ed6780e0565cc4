import threading
from dataclasses import replace

import httpx
import pytest

from llamalift.clouds import open_cloud, rest
from llamalift.clouds.protocol import CloudRefusal, LaunchRequest, NoCloudAnswer, SoldOut
from llamalift.errors import BadInput
from llamalift.project.keys import project_ssh_key, public_key
from llamalift.project.project import Project
from llamalift.spec.sections.machine import MachineSpec
from tests.standins.cloud import Cut, Refusal, Rental
from tests.standins.quantacloud import KEY, offer

WANTED = MachineSpec(cloud="quantacloud")


@pytest.fixture
def client(cloud):
    return open_cloud("quantacloud")


@pytest.fixture
def key(user):
    return public_key(project_ssh_key(Project(user.project)))


def test_offers_are_read_from_every_page_with_no_key(cloud, client, monkeypatch):
    monkeypatch.delenv("QUANTACLOUD_API_KEY")
    cloud.offers += [offer("new-card", "New", 32, 5 + n) for n in range(200)]
    cloud.offers += [{**offer("x", "X", 1, 1), "isAvailable": False}, {"pricePerGpu": 1}]
    offers = client.offers(WANTED)
    assert len(offers) == 205
    assert (offers[1].gpu, offers[1].gpus, offers[1].gpu_mib) == ("rtx-a6000", 1, 46068)
    assert 30000 < offers[-1].gpu_mib < 32607


def test_a_billing_machine_is_found_behind_pages_of_history(cloud, client):
    statuses = ["active", *["terminated"] * 199]
    cloud.deployments += [Rental(f"d{n}", KEY, {}, [], s) for n, s in enumerate(statuses)]
    assert [each.id for each in client.billing()] == ["d0"]


def test_a_key_is_registered_once_and_only_it_is_installed(cloud, client, key, user):
    order = LaunchRequest(client.offers(WANTED)[0], WANTED, "dev", key)
    client.prepare(replace(order, public_key=user.ssh_key()))
    cloud.faults["POST /users/me/ssh-keys"] = ["drop"]
    client.launch(order, client.prepare(order))
    assert (cloud.deployments[0].public_keys, len(cloud.keys[KEY])) == ([key], 2)


@pytest.mark.parametrize(
    ("fault", "error", "machines"),
    [
        ("drop", NoCloudAnswer, 1),
        ("html", NoCloudAnswer, 0),
        ("500", NoCloudAnswer, 0),
        (Refusal(503, "offer_cooling_down", "wait", retry_after=30), SoldOut, 0),
        (Refusal(400, "provider_not_found", "no"), CloudRefusal, 0),
    ],
)
def test_a_launch_is_sent_once(cloud, client, key, fault, error, machines):
    cloud.faults[cloud.LAUNCH] = [fault]
    order = LaunchRequest(client.offers(WANTED)[0], WANTED, "dev", key)
    with pytest.raises(error):
        client.launch(order, client.prepare(order))
    assert len(cloud.deployments) == machines


def test_a_call_that_is_never_answered_ends(cloud, client, key, monkeypatch):
    order, over = LaunchRequest(client.offers(WANTED)[0], WANTED, "dev", key), threading.Event()
    prepared = client.prepare(order)
    assert rest.shared_client().timeout == httpx.Timeout(rest.TIMEOUT)
    monkeypatch.setattr(rest.shared_client(), "timeout", 0.2)
    cloud.faults[cloud.LAUNCH] = [Cut(over.wait, after=False)]
    with pytest.raises(NoCloudAnswer):
        client.launch(order, prepared)
    over.set()


def test_reads_outlast_passing_faults(cloud, client):
    cloud.faults["GET /offers"] = ["html", Refusal(429, "rate_limited", "slow down")]
    assert len(client.offers(WANTED)) == 5


@pytest.mark.parametrize("value", ["", "wrong", "line\nbreak"])
def test_a_bad_key_is_named_and_not_shown(client, monkeypatch, value):
    monkeypatch.setenv("QUANTACLOUD_API_KEY", value)
    with pytest.raises(BadInput, match="QUANTACLOUD_API_KEY") as caught:
        client.account()
    assert not value or value not in str(caught.value)
