"""Bad hosts through the real `up` and `bench`, on hosts with cloud-init and a link of set speed."""

import pytest

from llamalift.project.project import Project
from llamalift.targets.bad_hosts import arrival
from llamalift.values.clouds import CLOUDS
from tests.standins.gpu_hosts import busy, gpu, hand_out
from tests.standins.machine import gpu_build
from tests.support import renting
from tests.support.assets import run
from tests.support.benching import LEAN, SHORT, nothing_is_left
from tests.support.plans import QWEN3_8B, plan
from tests.support.waiting import until

pytestmark = pytest.mark.exhaustive

ENGINE = {"bin/cuda-server": gpu_build("/opt/llama.cpp", "CUDA0", "/dev/nvidiactl").encode()}


@pytest.fixture
def stack(lab, user, hub):
    hub.publish("a/b", {"m-Q4_K_M.gguf": user.model})
    return {
        "machine": {"cloud": "quantacloud", "gpu": "rtx-a6000"},
        "engine": {"path": "/usr/bin/cuda-server"},
        "models": [{"source": "a/b", **LEAN}],
    }


def test_up_serves_on_the_machine_after_one_where_cuda_does_not_start(user, cloud, stack):
    hand_out(cloud, gpu(("cuInit", 999)), gpu() | ENGINE)
    user.write_stack("dev", stack)
    up = user.run("up", "-s", "dev", "--yes", "--json").ok()
    assert "up to 3 are tried" in up.stderr
    assert "was given back, since CUDA does not start" in up.stderr
    assert up.json["machine"]["id"] == cloud.deployments[1].id
    (booting,) = (span for span in up.json["timeline"] if span["step"] == "machine")
    assert booting["end"] - booting["start"] > arrival.LASTING_SECONDS
    history = user.run("history", "--json").ok().json["machines"]
    assert sum("CUDA_ERROR_UNKNOWN" in str(each["reason"]) for each in history) == 1


@pytest.mark.parametrize("name", [name for name, row in CLOUDS.items() if row.rents_containers])
def test_plain_pulumi_gives_a_busy_container_back(lab, user, clouds, image_registry, name):
    cloud = clouds(name)
    hand_out(cloud, busy(), gpu())
    stack = {"machine": {"cloud": name}, "models": [{"source": "./tiny.gguf", "context": 512}]}
    user.write_stack("dev", {**stack, "mirrors": lab.mirrors | image_registry.mirrors})
    up = user.shell("pulumi up -s dev --yes --skip-preview").ok()
    assert "was given back, since its GPU is in use" in up.text
    assert cloud.billing == cloud.deployments[1:]
    assert user.run("status", "-s", "dev", "--json").ok().json["state"] == "ready"


def test_bench_pays_for_the_machine_that_it_gave_back(user, cloud, stack):
    hand_out(cloud, busy(), gpu() | ENGINE)
    user.write_stack("dev", {**stack, "bench": {**SHORT, "budget": 5}})
    done = user.run("bench", "-s", "dev", "--yes", "--json").ok().json
    history = user.run("history", "--json").ok().json
    assert len(history["machines"]) == len(cloud.deployments) == 2
    assert done["spent_usd"] >= history["spend_usd"] > 0
    assert nothing_is_left(user, cloud)


@pytest.fixture
def rent_with_links(lab, user, hub, cloud, tmp_path, monkeypatch):
    """Rents for a large model on the Hub, from hosts whose links have these rates in turn."""
    (file,) = QWEN3_8B.files
    with (tmp_path / file.path).open("wb") as hollow:
        hollow.truncate(file.size)
    hub.publish("a/b", {file.path: tmp_path / file.path})
    source = {"origin": "hub", "locations": (f"{hub.url}/a/b/resolve/main/{file.path}",)}
    monkeypatch.setattr(renting, "plan", lambda **keys: plan(source=source, **keys))
    make_host = cloud.make_host

    def rent(*rates):
        waiting, said = list(rates), []

        def make_limited(keys):
            host = make_host(keys)
            boot, limit = host.boot, ["rate", waiting.pop(0), "burst", "64kb", "latency", "50ms"]

            def boot_limited():
                run("tc", "qdisc", "add", "dev", boot()._link, "root", "tbf", *limit)
                return host

            host.boot = boot_limited
            return host

        cloud.make_host = make_limited
        hand_out(cloud, gpu())
        renting.up(Project(user.project), warn=said.append)
        return said

    return rent


def test_a_slow_link_gives_way_and_the_download_goes_on_at_the_next(
    rent_with_links, cloud, monkeypatch
):
    monkeypatch.setattr(arrival, "LINK_SECONDS", 8)
    (said,) = rent_with_links("4mbit", "200mbit")
    assert "was given back, since its link gives" in said
    size = "du -b /home/ubuntu/.llamalift/*/models/*/*.part | cut -f1"
    host = cloud.billing[0].host
    before = int(host.sh(size))
    until(lambda: int(host.sh(size)) > before, "the download goes on")


def test_a_source_that_is_slow_everywhere_costs_one_machine(rent_with_links, cloud, monkeypatch):
    monkeypatch.setattr(arrival, "LINK_SECONDS", 3)
    assert "is kept, although its link" in rent_with_links("4mbit", "4mbit")[-1]
    assert len(cloud.deployments) == 2
