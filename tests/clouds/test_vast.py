"""Vast's client: its key, its search and that search's quota, and the traps of a launch."""

import logging
import time
from pathlib import Path

import httpx
import pytest

from llamalift.clouds import open_cloud
from llamalift.clouds.protocol import (
    OWNER_TAG,
    CannotPay,
    CloudRefusal,
    LaunchRequest,
    Needs,
    NoCloudAnswer,
    SoldOut,
)
from llamalift.clouds.vast import quota
from llamalift.errors import BadInput
from llamalift.spec.sections.machine import MachineSpec
from tests.standins.cloud import Refusal
from tests.standins.vast import JUPYTER_TOKEN, KEY, SECOND_KEY, host
from tests.support.renting import hurry

DESTROY = "DELETE /v0/instances/ID/"
SHOW = "GET /v0/instances/ID/"


@pytest.fixture
def vast(clouds, monkeypatch):
    hurry(monkeypatch.setattr)
    monkeypatch.setattr(quota, "FRESH_SECONDS", 30)
    standin = clouds("vast")
    standin.intervals = {}
    return standin


@pytest.fixture
def client(vast):
    return open_cloud("vast")


@pytest.fixture
def clock(monkeypatch):
    """A clock that only sleeping moves. It starts just after midnight UTC."""
    now = [time.time() // 86400 * 86400 + 60]
    monkeypatch.setattr(time, "time", lambda: now[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: now.__setitem__(0, now[0] + seconds))


def search(needs=None, **machine):
    return open_cloud("vast").search(MachineSpec(cloud="vast", **machine), needs or Needs())


def hosts(offers):
    return [int(offer.host_id) for offer in offers]


def launch(offer=None, tags=None):
    offer = offer or search()[1]
    request = LaunchRequest(
        offer,
        MachineSpec(cloud="vast"),
        "dev",
        "ssh-ed25519 AAAAx",
        "t0k",
        tags or {},
        image="ubuntu:22.04",
    )
    return open_cloud("vast").launch(request, "")


def running(client):
    machine_id = launch()
    statuses = [client.status(machine_id) for _ in range(4)]
    return machine_id, statuses


@pytest.mark.parametrize("path", ["my config/vastai/vast_api_key", ".vast_api_key"])
def test_the_key_that_vasts_own_tool_saved_is_used(client, monkeypatch, path):
    account = client.account()
    monkeypatch.delenv("VAST_API_KEY")
    assert not client.has_key()
    file = Path.home() / path
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"\ufeff{SECOND_KEY}\r\n")
    assert client.account() == account
    file.write_text("wrong")
    with pytest.raises(BadInput, match=r"rejects the key in .*vast_api_key"):
        client.account()


def test_a_search_needs_no_key_and_names_a_wrong_one(vast, monkeypatch):
    monkeypatch.delenv("VAST_API_KEY")
    assert search()
    monkeypatch.setenv("VAST_API_KEY", "wrong-key")
    with pytest.raises(BadInput, match="rejects VAST_API_KEY"):
        search()


@pytest.mark.parametrize(
    ("machine", "needs", "found"),
    [
        ({}, Needs(), [101, 102, 103, 104, 106, 107, 108, 109, 111]),
        ({"tier": "any", "gpu": "24gb"}, Needs(cuda="12.8"), [105, 101, 102, 103, 104, 107, 108]),
        ({"tier": "datacenter"}, Needs(), [111]),
        ({"gpus": "auto"}, Needs(gpu_mib=30_000, avoided_hosts=("109",)), [110, 111]),
        ({"gpu": "a100-80gb"}, Needs(), [111]),
        ({"gpu": "rtx-4090-48gb"}, Needs(), [109]),
        ({"region": "se, us-east-1"}, Needs(), [103]),
        ({"prefer": "speed", "gpu": "80gb"}, Needs(), [111]),
        ({}, Needs(disk_gb=1000), []),
        ({}, Needs(hours=3000), []),
    ],
)
def test_the_server_filters(vast, machine, needs, found):
    assert hosts(search(needs, **machine)) == found
    assert vast.rows_left == 20_000 - len(found)


def test_when_no_host_is_large_enough_the_largest_are_listed(vast):
    assert hosts(search(Needs(gpu_mib=200_000)))[:2] == [111, 109]


def test_an_offer_is_priced_with_its_real_disk_and_tells_of_its_host(vast):
    offer = search(Needs(disk_gb=240))[2]
    assert (offer.price, offer.disk_gb) == (pytest.approx(0.36 + 0.05), 240)
    assert (offer.region, offer.cuda, offer.private_host) == ("se", "13.0", True)
    assert (offer.link_mbit, offer.download_price) == (900, 0.004)
    assert (offer.cpus, offer.ram_gb) == (10, 64)


def test_only_a_data_centre_is_no_private_host(vast):
    assert hosts(offer for offer in search() if not offer.private_host) == [111]


@pytest.mark.parametrize(
    ("name", "mib", "slug"),
    [
        ("RTX 4090", 49140, "rtx-4090-48gb"),
        ("A100 SXM4", 40960, "a100-sxm-40gb"),
        ("A100 SXM4", 81920, "a100-sxm-80gb"),
        ("RTX 6000Ada", 49140, "rtx-6000-ada"),
        ("Q RTX 8000", 46080, "quadro-rtx-8000"),
        ("RTX 4070S Ti", 16376, "rtx-4070-ti-super"),
        ("Tesla V100", 32768, "v100-32gb"),
        ("RTX 7090", 65536, "rtx-7090-64gb"),
    ],
)
def test_a_card_is_known_by_its_name_and_its_memory(vast, name, mib, slug):
    vast.offers = [host(1, name, mib, 1), host(2, "L4", 23034, 0.1)]
    assert [(offer.gpu, offer.gpu_mib) for offer in search(gpu=slug)] == [(slug, mib)]
    assert vast.queries[0]["gpu_name"] == {"in": [name]}


@pytest.mark.parametrize("row", [{"id": 1}, {**host(1, "L4", 23034, 1), "dph_total": None}])
def test_offers_of_another_shape_are_not_an_empty_market(vast, row):
    vast.reshaped[vast.SEARCH] = lambda _: {"offers": [row]}
    with pytest.raises(NoCloudAnswer, match="shape that llamalift does not know"):
        search()


@pytest.mark.parametrize(("limit", "bid"), [(None, 0.165), (0.17, 0.1575), (0.1, 0.15)])
def test_a_bid_is_a_little_above_the_least_and_within_max_price(vast, limit, bid):
    offer = search(spot=True, max_price=limit)[0]
    assert (offer.bid, offer.price) == pytest.approx((bid, bid + 0.0125), abs=1e-4)
    launch(offer)
    assert vast.deployments[0].request["price"] == offer.bid


def test_a_search_is_used_again_until_the_stock_is_known_to_differ(vast):
    first = search()
    assert (search(), len(vast.queries)) == (first, 1)
    launch(first[0])
    assert search() == first[1:]


def test_no_more_than_ten_searches_are_sent_in_a_minute(vast, clock):
    started = time.time()
    for disk in range(50, 60):
        search(Needs(disk_gb=disk))
    assert time.time() == started
    search()
    assert time.time() >= started + 60


def test_a_days_wait_for_stock_leaves_quota_and_still_looks_often(vast, clock, monkeypatch):
    # What is left after four hours of it, or after another computer's searches.
    vast.rows_left = 10_400
    vast.offers = [host(number, "L4", 23034, 1) for number in range(60)]
    monkeypatch.setattr(quota, "write_whole", lambda path, text: path.write_text(text))
    for _ in range(23 * 12):
        assert len(search()) == 40
        time.sleep(300)
    assert vast.rows_left > 1000
    assert len(vast.queries) > 23 * 4


def test_a_spent_quota_is_not_asked_again_until_it_resets(vast, clock):
    vast.rows_left = 0
    tomorrow = time.strftime("%Y-%m-%d", time.gmtime(time.time() + 86400))
    for disk in (50, 60):
        with pytest.raises(CloudRefusal, match=f"resets at {tomorrow} 00:00 UTC"):
            search(Needs(disk_gb=disk))
    assert len(vast.queries) == 1
    vast.rows_left = 20_000
    time.sleep(86400)
    assert search()


@pytest.mark.parametrize("text", ["", "[]", '{"answers": 1, "resets_at": 9e9}', '{"other": 1}'])
def test_a_damaged_file_of_searches_is_done_without(vast, text):
    first = search()
    (file,) = Path.home().glob("my cache/llamalift/searches/*.json")
    file.write_text(text)
    assert search() == first


def test_a_launch_runs_the_start_command_with_only_ssh_open(vast):
    launch()
    sent = vast.deployments[0].request
    assert (sent["runtype"], sent["onstart"], sent["args"][0]) == ("args", "/bin/sh", "-c")
    assert (sent["env"], sent["cancel_unavail"]) == ({"-p 22:22": "1"}, True)
    assert "price" not in sent
    assert KEY not in str(sent)


def test_the_label_holds_the_tags_and_the_token_whatever_their_text(vast, client):
    vast.stranger("my own a=b")
    launch(tags={OWNER_TAG: "a b&c=d"})
    ours, theirs = sorted(client.billing(), key=lambda each: each.id, reverse=True)
    assert (ours.tags[OWNER_TAG], ours.tags["llamalift-token"]) == ("a b&c=d", "t0k")
    assert theirs.tags == {}


def test_a_machine_has_an_address_only_once_it_runs(client):
    _, (unread, created, loading, ready) = running(client)
    assert (unread, created.address, loading.address) == (None, None, None)
    assert (str(ready.address), ready.price) == ("root@127.0.0.1", pytest.approx(0.3525))


def test_no_secret_of_an_instance_is_logged_or_kept(vast, client, caplog):
    caplog.set_level(logging.DEBUG, "llamalift")
    seen = f"{running(client)} {client.billing()} {caplog.text}"
    seen += "".join(path.read_text() for path in Path.home().glob("my cache/llamalift/*/vast-*"))
    for secret in (vast.deployments[0].request["key"], JUPYTER_TOKEN, KEY):
        assert secret not in seen


@pytest.mark.parametrize(
    ("refusal", "kind"),
    [
        (Refusal(410, "no_such_ask", "gone"), SoldOut),
        (Refusal(404, "invalid_args", "error 404/3603: no_such_ask"), SoldOut),
        (Refusal(400, "invalid_args", "GPU conflict"), SoldOut),
        (Refusal(200, "no_such_ask", "gone"), SoldOut),
        (Refusal(400, "insufficient_credit", "Your account lacks credit"), CannotPay),
        (Refusal(404, "auth_error", "Session expired. Please log in again."), BadInput),
        ("500", NoCloudAnswer),
        ("drop", NoCloudAnswer),
    ],
)
def test_a_launch_that_fails_is_told_apart_and_not_sent_again(vast, refusal, kind):
    vast.faults[vast.LAUNCH] = [refusal]
    with pytest.raises(kind):
        launch()
    assert vast.calls.count(vast.LAUNCH) == 1


def test_the_instance_that_a_refused_bid_makes_is_destroyed(vast):
    offer = search(spot=True)[0]
    vast.offer_of(101)["min_bid"] = 1
    with pytest.raises(SoldOut, match="too low"):
        launch(offer)
    assert (len(vast.deployments), vast.billing) == (1, [])


@pytest.mark.parametrize("faults", [["500"] * 4, ["lag"]])
def test_one_that_cannot_be_destroyed_is_handed_on_as_the_launchs_machine(vast, faults):
    offer = search(spot=True)[0]
    vast.offer_of(101)["min_bid"] = 1
    vast.faults[DESTROY] = faults
    assert launch(offer) == vast.billing[0].id


@pytest.mark.parametrize("method", ["status", "stop"])
def test_a_404_alone_does_not_mean_gone(vast, client, method):
    expired = Refusal(404, "auth_error", "Session expired. Please log in again.")
    vast.faults = {SHOW: [expired], DESTROY: [expired]}
    with pytest.raises(BadInput, match="Session expired"):
        getattr(client, method)(vast.stranger().id)


def test_every_page_of_the_account_is_read(vast, client):
    ids = {vast.stranger().id for _ in range(60)}
    assert {each.id for each in client.billing()} == ids


@pytest.mark.parametrize(
    "answer", [{"success": True}, {"instances": None}, {"instances": [], "next_token": "again"}]
)
def test_a_list_of_another_shape_is_not_an_empty_account(vast, client, answer):
    vast.reshaped["GET /v1/instances/"] = lambda _: answer
    with pytest.raises(NoCloudAnswer, match="shape that llamalift does not know"):
        client.billing()


@pytest.mark.parametrize(
    ("status", "message", "fault"),
    [
        ("loading", "Pulling fs layer", None),
        ("offline", None, "Vast lists the host as offline"),
        ("exited", None, "its container has exited"),
        ("created", "OCI runtime create failed:\n no GPU", "OCI runtime create failed: no GPU"),
    ],
)
def test_a_host_that_will_not_come_up_shows_a_fault(vast, client, status, message, fault):
    rental = vast.stranger()
    rental.status, rental.request["status_msg"] = status, message
    assert client.status(rental.id).fault == fault


def test_an_outbid_machine_is_a_remnant_that_bills_for_its_disk(vast, client):
    machine_id = launch(search(spot=True)[0])
    vast.halt(vast.deployments[0])
    (listed,) = client.billing()
    assert (listed.id, listed.status.state) == (machine_id, "remnant")
    assert (listed.status.detail, listed.price) == ("outbid or stopped", pytest.approx(0.0125))


def test_an_instances_own_key_destroys_it_and_no_other(vast, client):
    ours, other = vast.stranger(), vast.stranger()
    headers = {"Authorization": f"Bearer {ours.request['key']}"}
    for rental in (other, ours):
        requests = client.self_stop(rental.id)
        assert KEY not in str(requests)
        stop = requests["stop"]
        httpx.request(stop["method"], stop["url"], headers=headers, trust_env=False)
    assert vast.billing == [other]


def test_the_last_fingerprint_in_the_log_counts(vast, client):
    class Container:
        def log(self):
            return "llamalift host key: SHA256:old\nother\nllamalift host key: SHA256:n/e+w\n"

    rental = vast.stranger()
    assert client.host_key_fingerprint(rental.id) is None
    rental.host = Container()
    found, rental.host = client.host_key_fingerprint(rental.id), None
    assert found == "SHA256:n/e+w"
