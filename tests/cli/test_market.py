"""What the commands show of Vast's hosts before anything is rented."""

import pytest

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
    assert lines[0].split()[-2:] == ["Mbit/s", "$/GB"]
    assert lines[1].split()[-2:] == ["110", "0.040"]


def test_plan_shows_what_the_download_takes(user, vast):
    user.write_stack("dev", STACK)
    shown = user.run("plan", "-s", "dev").ok().stdout
    assert "900 Mbit/s at $0.004 a GB, so " in shown


def test_bench_puts_a_cards_cells_on_one_host_with_room_to_take_the_next(user, vast):
    bench = {"gpus": ["a100"], "models": ["a/b:Q4_K_M", "a/b:BF16"], "concurrency": [1, 2]}
    user.write_stack("dev", {**STACK, "bench": {**bench, "max_hours": 1, "budget": 10}})
    shown = user.run("bench", "-s", "dev", "--dry-run", "--json").ok().json
    (machine,) = shown["machines"]
    assert (machine["offer"]["host_id"], len(machine["cells"])) == ("111", 4)
    assert shown["most_usd"] == pytest.approx(1.25 * machine["offer"]["price"], abs=0.01)
    assert len(vast.queries) <= 5
