"""Choosing among Vast's hosts, and holding a machine to its price and place, below Pulumi."""

import time

import pytest

from llamalift.clouds.vast import quota
from llamalift.errors import LlamaliftError
from llamalift.project import records
from llamalift.project.project import Project
from llamalift.targets.rented.stock import rank_stock
from llamalift.values.intent import Intent
from tests.standins.vast import host
from tests.support.plans import plan
from tests.support.renting import down, hurry, up

DISK = 0.15 * 61 / 720


@pytest.fixture
def project(doorways, user):
    return Project(user.project)


@pytest.fixture
def vast(clouds, monkeypatch):
    hurry(monkeypatch.setattr)
    standin = clouds("vast")
    standin.intervals = {}
    return standin


@pytest.fixture
def runpod(clouds, monkeypatch):
    hurry(monkeypatch.setattr)
    return clouds("runpod")


def ranked(guard=None, **machine):
    wanted = plan(machine={"cloud": "vast", **machine}, guard=guard or {})
    return rank_stock(wanted, None, check_keys=False)


def overcharge(vast, price):
    """Have the first machine bill another price than its offer's."""

    def bill(answer):
        vast.deployments[0].offer["dph_base"] = price - DISK
        return answer

    vast.reshaped[vast.LAUNCH] = bill


def test_the_server_is_told_what_the_plan_needs(vast):
    ranked(guard={"max_hours": 48})
    (query,) = vast.queries
    assert (query["allocated_storage"], query["duration"]) == (61, {"gte": 48 * 3600})
    assert 5000 < query["gpu_total_ram"]["gte"] < 12_000
    assert query["cuda_max_good"]["gte"] >= 12


@pytest.mark.parametrize(
    ("cheap", "hours", "first"),
    [
        ({}, 1, "1"),
        ({"inet_down": 100}, 1, "2"),
        ({"inet_down": 100}, 24, "1"),
        ({"inet_down_cost": 0.04}, None, "2"),
        ({"inet_down_cost": 0.04}, 24, "1"),
    ],
)
def test_the_cheapest_session_leads(vast, cheap, hours, first):
    vast.offers = [host(1, "RTX 4090", 24564, 0.30, **cheap), host(2, "RTX 4090", 24564, 0.33)]
    assert ranked(guard={"max_hours": hours})[0].host_id == first


@pytest.mark.parametrize(("price", "first"), [(0.001, "vast"), (0.1, "quantacloud")])
def test_a_list_of_clouds_is_ranked_by_the_session_too(vast, cloud, price, first):
    vast.offers = [host(1, "RTX 4090", 24564, 0.40, inet_down_cost=price)]
    assert ranked(cloud=["quantacloud", "vast"])[0].cloud == first


def test_a_spent_quota_leaves_the_other_clouds(vast, cloud):
    vast.rows_left = 0
    assert ranked(cloud=["quantacloud", "vast"])[0].cloud == "quantacloud"


def test_no_stock_says_which_hosts_were_asked_for(vast):
    vast.offers = [vast.offer_of(105)]
    with pytest.raises(LlamaliftError, match=r"tier verified whose driver runs CUDA 12"):
        ranked()


def test_a_market_of_old_drivers_names_the_route_that_they_run(vast):
    vast.offers = [vast.offer_of(106)]
    with pytest.raises(LlamaliftError, match=r"(?s)CUDA 12.8 count.*prebuilt, .* CUDA 12.0 on"):
        ranked()


def test_an_offer_whose_total_leaves_out_the_disk_is_priced_with_it(vast):
    def without_disk(answer):
        return {"offers": [{**row, "dph_total": row["dph_base"]} for row in answer["offers"]]}

    vast.reshaped[vast.SEARCH] = without_disk
    assert ranked()[0].price == pytest.approx(0.34 + DISK)


def test_too_small_a_market_says_what_is_lacking(vast):
    vast.offers = [host(1, "RTX 2060", 6144, 0.1, compute_cap=750)]
    with pytest.raises(LlamaliftError, match=r"needs .* GiB; 1 x RTX 2060 has 6.0"):
        ranked()


def test_an_up_searches_once_and_locks_no_offer(project, vast, monkeypatch):
    monkeypatch.setattr(quota, "FRESH_SECONDS", 600)
    machine = up(project, cloud="vast")
    assert (machine.offer.host_id, len(vast.queries)) == ("102", 1)
    lock = project.lock_file("dev")
    assert not lock.exists() or machine.offer.id not in lock.read_text()


def test_an_offer_that_vanishes_leads_to_the_next(project, vast):
    def vanish(progress):
        if progress.text.startswith("launching") and vast.LAUNCH not in vast.calls:
            vast.offers.remove(vast.offer_of(102))

    assert up(project, report=vanish, cloud="vast").offer.host_id == "103"


def test_waiting_ends_at_once_when_the_quota_is_spent(project, vast):
    vast.rows_left = 0
    with pytest.raises(LlamaliftError, match=r"resets at .* UTC"):
        up(project, cloud="vast", intent=Intent(wait=True))
    assert len(vast.queries) == 1


def test_a_refused_bid_that_cannot_be_destroyed_at_once_is_still_stopped(project, vast):
    def outbid(progress):
        if progress.text.startswith("launching") and not vast.deployments:
            vast.offer_of(102)["min_bid"] = 9

    vast.faults["DELETE /v0/instances/ID/"] = ["500"] * 4
    machine = up(project, report=outbid, cloud="vast", spot=True)
    assert (len(vast.deployments), [each.id for each in vast.billing]) == (2, [machine.id])


def test_an_outbid_machine_is_replaced(project, vast):
    up(project, cloud="vast", spot=True)
    vast.halt(vast.deployments[0])
    machine = up(project, cloud="vast", spot=True)
    assert (len(vast.deployments), [each.id for each in vast.billing]) == (2, [machine.id])


@pytest.mark.parametrize(
    ("limits", "agreed"),
    [
        ({}, "0.35"),
        ({"max_price": 0.5}, "0.50"),
        ({"max_price": 1, "intent": Intent(agreed_price=0.4)}, "0.40"),
    ],
)
def test_a_machine_above_the_agreed_price_is_stopped(project, vast, limits, agreed):
    overcharge(vast, 0.55)
    said = []
    machine = up(project, warn=said.append, cloud="vast", **limits)
    assert [each.id for each in vast.billing] == [machine.id] != [vast.deployments[0].id]
    assert f"real price is $0.55 an hour, above the agreed ${agreed}" in " ".join(said)


@pytest.mark.parametrize(("price", "limit"), [(0.30, None), (0.36, None), (0.45, 0.5)])
def test_the_record_holds_a_real_price_that_was_agreed_to(project, vast, price, limit):
    overcharge(vast, price)
    up(project, cloud="vast", max_price=limit)
    assert [each.price for each in records.load(project)] == [pytest.approx(price)]
    assert len(vast.deployments) == 1


def test_a_running_machine_is_not_stopped_for_a_new_price(project, vast):
    machine = up(project, cloud="vast")
    vast.deployments[0].offer["dph_base"] = 2
    assert up(project, cloud="vast").id == machine.id


def test_the_spend_counts_the_download_once(project, vast):
    vast.offers = [host(1, "RTX 4090", 24564, 0.30, inet_down_cost=0.1)]
    machine = up(project, cloud="vast")
    down(project)
    history = records.history_of(project, machine)
    assert history.spend() == pytest.approx(0.1 * machine.offer.download_gb, abs=0.01)
    assert (machine.offer.download_gb > 5, history.spend(since=time.time())) == (True, 0)


def test_a_pod_that_is_too_dear_is_in_the_history_at_its_real_price(project, runpod):
    runpod.surcharges = [0.2]
    machine = up(project, cloud="runpod")
    first, second = (each.machine for each in records.all_histories(project))
    assert [first.price, second.price] == [each.cost for each in runpod.deployments]
    assert [each.id for each in runpod.billing] == [machine.id]


def test_a_pod_whose_cost_holds_its_disk_is_kept(project, runpod):
    runpod.surcharges = [0.005 + 0.10 * 61 / 720]
    up(project, cloud="runpod")
    assert len(runpod.deployments) == 1


@pytest.mark.parametrize("keys", [{"region": "eu-ro-1"}, {"volume": True}])
def test_a_pod_that_lands_where_it_may_not_is_given_back(project, runpod, keys):
    runpod.detours, said = ["AP-JP-1"], []
    machine = up(project, warn=said.append, cloud="runpod", **keys)
    assert [each.id for each in runpod.billing] == [machine.id] != [runpod.deployments[0].id]
    assert "its data centre is ap-jp-1, not " in " ".join(said)
    assert len(runpod.volumes) == len(keys.keys() & {"volume"})


def test_a_pod_that_may_be_anywhere_is_recorded_where_it_landed(project, runpod):
    runpod.detours = ["AP-JP-1"]
    assert (up(project, cloud="runpod").region, len(runpod.deployments)) == ("ap-jp-1", 1)
