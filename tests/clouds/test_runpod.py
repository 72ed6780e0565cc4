"""RunPod's client, against its stand-in."""

import json

import httpx
import pytest

from llamalift.clouds import open_cloud
from llamalift.clouds.container import FINGERPRINT_PREFIX
from llamalift.clouds.protocol import (
    OWNER_TAG,
    AccountRefusal,
    CannotPay,
    LaunchRequest,
    Needs,
    NoCloudAnswer,
    SoldOut,
    VolumeInUse,
)
from llamalift.clouds.runpod import logs
from llamalift.errors import BadInput
from llamalift.spec.sections.machine import MachineSpec
from llamalift.targets.rented.stop import stop_machine
from llamalift.values.machine import Machine
from llamalift.values.progress import ignore
from tests.standins.cloud import Refusal
from tests.standins.runpod import KEY, SECOND_KEY
from tests.support.renting import hurry

A6000 = "NVIDIA RTX A6000"
CATALOG = "GET /catalog/gpus"


class Printer:
    """A container that only has a log."""

    address, port, starts = "127.0.0.1", 1, 1

    def __init__(self, *lines):
        self.lines = lines

    def log(self):
        return "\n".join(self.lines)

    def delete(self):
        self.lines = ()


@pytest.fixture
def cloud(clouds, monkeypatch):
    hurry(monkeypatch.setattr)
    monkeypatch.setattr(logs, "SILENCE_SECONDS", 0.1)
    return clouds("runpod")


@pytest.fixture
def client(cloud):
    return open_cloud("runpod")


def wanted(**keys):
    return MachineSpec(cloud="runpod", **{"gpus": 1, **keys})


def offer_of(client, gpu="rtx-a6000", region="eu-ro-1"):
    offers = client.offers(wanted(tier="any"))
    offer = next(each for each in offers if (each.gpu, each.region) == (gpu, region))
    return offer.model_copy(update={"disk_gb": 60})


def launch(client, offer=None, **fields):
    known = {"token": "f" * 32, "tags": {OWNER_TAG: "me"}, "image": "ubuntu:22.04", **fields}
    offer, label = offer or offer_of(client), "a-long-name-" * 5
    return client.launch(LaunchRequest(offer, wanted(), label, "ssh-ed25519 AAAA", **known), "")


def statuses(client, machine_id, count):
    return [client.status(machine_id) for _ in range(count)]


def test_by_default_only_what_the_secure_cloud_has_in_stock_is_offered(client):
    assert {(each.gpu, each.price, each.private_host) for each in client.offers(wanted())} == {
        ("rtx-a6000", 0.59, False),
        ("rtx-pro-6000-blackwell-mig-1g-24gb", 0.69, False),
        ("rtx-4090", 0.89, False),
        ("mi300x", 2.39, False),
        ("h100-sxm-80gb", 3.99, False),
    }


@pytest.mark.parametrize("tier", ["any", "Community"])
def test_the_community_cloud_adds_private_hosts_and_no_phantom(client, tier):
    private = [each for each in client.offers(wanted(tier=tier)) if each.private_host]
    assert {(each.gpu, each.price, each.region, each.cuda) for each in private} == {
        ("rtx-3090", 0.22, "anywhere", "12.4"),
        ("rtx-a6000", 0.33, "anywhere", "12.4"),
        ("rtx-4090", 0.34, "anywhere", "12.4"),
    }


def test_hosts_with_an_older_driver_are_left_out(client):
    offers = client.search(wanted(tier="any"), Needs(cuda="12.8"))
    assert {each.cuda for each in offers} == {"13.2"}


@pytest.mark.parametrize(("gpus", "counts", "calls"), [(2, {2}, 1), ("auto", {1, 2}, 3)])
def test_no_count_is_asked_for_past_one_that_is_sold_out(client, cloud, gpus, counts, calls):
    offers = [each for each in client.offers(wanted(gpus=gpus)) if each.id == A6000]
    assert {(each.gpus, each.price) for each in offers} == {(n, 0.59 * n) for n in counts}
    assert cloud.calls == [CATALOG] * calls


def test_a_launch_opens_only_ssh_and_holds_no_key_of_the_account(client, cloud):
    launch(client, cuda="12.8", ports=(443,))
    sent = cloud.deployments[0].request
    assert sent["gpu"] == {"id": A6000, "count": 1, "minCudaVersion": "12.8"}
    assert (sent["ports"], sent["dataCenterIds"], sent["disk"]) == (["22/tcp"], ["EU-RO-1"], 60)
    assert KEY not in json.dumps([sent, client.self_stop("p")])


@pytest.mark.parametrize(
    ("refusal", "error", "words"),
    [
        (Refusal(402, None, "balance too low"), CannotPay, "Add credit"),
        (Refusal(403, None, "access denied"), AccountRefusal, "has all permissions"),
        (Refusal(400, None, "disk too large"), AccountRefusal, "disk too large"),
        ("500", NoCloudAnswer, "HTTP 500"),
        ("html after", NoCloudAnswer, "no usable answer"),
    ],
)
def test_a_failed_launch_is_named_and_not_sent_again(client, cloud, refusal, error, words):
    cloud.faults[cloud.LAUNCH] = [refusal]
    with pytest.raises(error, match=words):
        launch(client)
    assert cloud.calls.count(cloud.LAUNCH) == 1


def test_an_offer_that_has_gone_is_sold_out(client, cloud):
    offer = offer_of(client)
    cloud.gpus[A6000].free = 0
    with pytest.raises(SoldOut):
        launch(client, offer)


def test_a_pod_runs_only_once_it_has_a_port_and_tells_its_real_price(client, cloud):
    cloud.surcharges = [0.2]
    unknown, *later = statuses(client, launch(client), 4)
    assert (unknown, [each.state for each in later]) == (None, ["booting", "booting", "running"])
    assert {(each.price, each.fault) for each in later} == {(0.79, None)}


def test_a_driver_too_old_for_the_image_is_a_fault(client):
    offer = offer_of(client, region="anywhere")
    machine_id = launch(client, offer, image="nvidia/cuda:12.8.1-runtime-ubuntu22.04")
    assert "unsatisfied condition: cuda>=12.8" in statuses(client, machine_id, 3)[-1].fault


@pytest.mark.parametrize(("starts", "is_fault"), [(2, False), (3, True)])
def test_a_command_that_keeps_exiting_is_a_fault(client, cloud, starts, is_fault):
    statuses(client, machine_id := launch(client), 3)
    cloud.deployments[0].host = host = Printer()
    host.starts = starts
    assert ("keeps exiting" in str(client.status(machine_id).fault)) == is_fault


def test_restarts_that_are_long_past_are_no_fault():
    starts = [logs.LogLine("start container for it: begin", hour * 3600) for hour in range(5)]
    assert logs.find_fault(starts) is None


def test_the_log_of_a_settled_pod_is_not_read(client, cloud):
    assert client.status(cloud.stranger().id).state == "running"
    assert len(cloud.calls) == 1


def test_the_host_key_is_the_one_printed_last(client, cloud):
    pod = cloud.stranger()
    old, new = (f"{FINGERPRINT_PREFIX}SHA256:{word}" for word in ("old", "new"))
    pod.host = Printer(old, *["apt"] * 300, new, f"Invalid user {old}", *["sshd"] * 300)
    assert client.host_key_fingerprint(pod.id) == "SHA256:new"


def test_a_log_that_cannot_be_read_tells_no_host_key(client, cloud):
    pod = cloud.stranger()
    cloud.faults[f"GET /pods/{pod.id}/logs"] = ["html", "lost"]
    assert [client.host_key_fingerprint(pod.id) for _ in range(2)] == [None, None]


def test_short_pages_are_all_read_and_the_oldest_pod_comes_first(client, cloud):
    ids = [cloud.stranger().id for _ in range(5)]
    assert [each.id for each in client.billing()] == ids


@pytest.mark.parametrize(("may_delete", "left"), [(True, []), (False, ["remnant"])])
def test_a_pods_own_key_deletes_it_or_else_stops_it(client, cloud, may_delete, left):
    pod, cloud.pods_may_delete = cloud.stranger(), may_delete
    requests = client.self_stop(pod.id)
    headers = {**requests["headers"], "Authorization": f"Bearer {pod.key}"}
    for call in (requests["stop"], requests["otherwise"]):
        method = call.get("method", "POST")
        httpx.request(method, call["url"], json=call.get("body"), headers=headers, trust_env=False)
    assert [each.status.state for each in client.billing()] == left


def test_a_second_key_of_the_account_can_stop_a_pod(client, cloud, monkeypatch):
    known = {"cloud": "runpod", "id": cloud.stranger().id, "account": client.account()}
    monkeypatch.setenv("RUNPOD_API_KEY", SECOND_KEY)
    stop_machine(Machine(stack="", name="", label="", **known), ignore)
    assert cloud.billing == []


def test_a_pods_own_key_is_refused_in_place_of_the_accounts(client, cloud, monkeypatch):
    monkeypatch.setenv("RUNPOD_API_KEY", cloud.stranger().key)
    with pytest.raises(BadInput, match="the pod's own key"):
        client.account()


@pytest.mark.parametrize(
    ("gpu", "region", "size", "price"),
    [
        ("rtx-a6000", "eu-ro-1", 1, 0.7),
        ("rtx-a6000", "eu-ro-1", 2000, 120),
        ("rtx-a6000", "anywhere", 100, None),
        ("rtx-4090", "eur-is-1", 100, None),
    ],
)
def test_a_volume_has_a_price_only_where_there_can_be_one(client, gpu, region, size, price):
    assert client.quote_volume(offer_of(client, gpu, region), size) == price


def test_a_volume_is_deleted_only_once_its_pod_is(client, cloud):
    volume = client.create_volume("llamalift-dev", offer_of(client), 5)
    assert (client.volumes(), volume.region, volume.size_gb) == ([volume], "eu-ro-1", 10)
    machine_id = launch(client, volume=volume)
    with pytest.raises(VolumeInUse):
        client.delete_volume(volume)
    client.stop(machine_id)
    for _ in range(2):
        client.delete_volume(volume)
    assert cloud.volumes == []
