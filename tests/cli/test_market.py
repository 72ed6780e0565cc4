"""What the commands show of Vast's hosts before anything is rented."""

import re
import time

import pytest

from llamalift.targets.bad_hosts.memory import GivenBack, remember
from llamalift.values.machine import Offer
from tests.support.gguf.hollow import publish_quantisations

STACK = {"machine": {"cloud": "vast"}, "models": [{"source": "a/b:Q4_K_M", "context": 4096}]}


@pytest.fixture
def vast(clouds, hub, tmp_path):
    publish_quantisations(hub, "a/b", tmp_path)
    standin = clouds("vast")
    yield standin
    assert standin.deployments == []


def test_offers_shows_each_hosts_link_and_price_for_bytes(user, vast):
    lines = user.run("offers", "--cloud", "vast").ok().stdout.splitlines()
    assert lines[0].split()[-3:-1] == ["Mbit/s", "$/GB"]
    assert lines[1].split()[-3:-1] == ["110", "0.040"]


def test_offers_marks_private_hosts(user, vast):
    shown = user.run("offers", "--cloud", "vast").ok().stdout
    assert re.search(r"(?m)^1 x RTX 4090 .* private$", shown)
    assert re.search(r"(?m)^1 x A100 .* data centre$", shown)
    assert "owner can read your prompts" in shown
    assert "private" not in user.run("offers", "--cloud", "vast", "--tier", "secure").ok().stdout


def test_offers_leaves_out_a_host_that_was_given_back(user, vast, monkeypatch):
    first, *others = user.run("offers", "--cloud", "vast", "--json").ok().json["offers"]
    monkeypatch.setenv("XDG_STATE_HOME", user.env["XDG_STATE_HOME"])
    offer = Offer(**{key: value for key, value in first.items() if key in Offer.model_fields})
    remember(GivenBack(offer=offer, reason="its GPU is in use", at=time.time()))
    assert user.run("offers", "--cloud", "vast", "--json").ok().json["offers"] == others


def test_offers_for_a_model_says_that_old_drivers_are_left_out(user, vast):
    shown = user.run("offers", "a/b:Q4_K_M", "--cloud", "vast").ok().stdout
    assert "whose driver does not run CUDA 12.8 are not listed" in shown


def test_serve_can_keep_to_data_centres(user, vast, image_registry):
    mirrors = [f"--set=mirrors.{key}={url}" for key, url in image_registry.mirrors.items()]
    result = user.run("serve", "a/b:Q4_K_M", "--tier", "datacenter", *mirrors)
    assert "private hands" not in result.fails(2, "Offer: 1 x A100 SXM4 on vast").text


def test_plan_shows_what_the_download_takes(user, vast):
    user.write_stack("dev", STACK)
    shown = user.run("plan", "-s", "dev").ok().stdout
    assert "900 Mbit/s at $0.004 a GB, so " in shown


def test_bench_puts_a_cards_cells_on_one_host_with_room_to_take_the_next(user, vast):
    vast.offer_of(111)["inet_down_cost"] = 0
    bench = {"gpus": ["a100"], "models": ["a/b:Q4_K_M", "a/b:BF16"], "concurrency": [1, 2]}
    user.write_stack("dev", {**STACK, "bench": {**bench, "max_hours": 1, "budget": 10}})
    shown = user.run("bench", "-s", "dev", "--dry-run", "--json").ok().json
    (machine,) = shown["machines"]
    assert (machine["offer"]["host_id"], len(machine["cells"])) == ("111", 4)
    assert shown["most_usd"] == pytest.approx(1.25 * machine["offer"]["price"], abs=0.01)
    assert len(vast.queries) <= 5


def test_bench_holds_the_price_of_the_bytes_against_its_budget(user, vast):
    vast.offer_of(111)["inet_down_cost"] = 1
    user.write_stack("dev", {**STACK, "bench": {"gpus": ["a100"], "max_hours": 1, "budget": 3}})
    done = user.run("bench", "-s", "dev", "--yes")
    done.fails(2, "The budget has $3.00 left", "is taken for up to $1.21 an hour")


@pytest.mark.parametrize(("tier", "is_warned"), [("verified", True), ("datacenter", False)])
def test_bench_tells_of_private_hosts_before_it_asks(user, vast, tier, is_warned):
    machine = {"cloud": "vast", "tier": tier}
    user.write_stack("dev", {**STACK, "machine": machine, "bench": {"budget": 10}})
    result = user.run("bench", "-s", "dev").fails(2, "Rent 1 machine")
    assert ("Its owner can read" in result.stderr) == is_warned
