"""`serve` and `bench` on the clouds that rent containers, through the real Pulumi."""

import pytest

from tests.support.benching import LEAN, SHORT
from tests.support.clients import status_of
from tests.support.containers import CONTAINER_CLOUDS

pytestmark = [pytest.mark.exhaustive, pytest.mark.parametrize("name", CONTAINER_CLOUDS)]


@pytest.fixture
def cloud(lab, user, hub, clouds, name):
    hub.publish("a/b", {"m-Q4_K_M.gguf": user.model})
    cloud = clouds(name)
    cloud.intervals = {}
    return cloud


def test_bench_measures_two_cards_and_leaves_no_container(user, cloud, name):
    cards = ["rtx-4090", {"runpod": "a6000", "vast": "a100-sxm-80gb"}[name]]
    stack = {"machine": {"cloud": name}, "models": [{"source": "a/b", **LEAN}]}
    user.write_stack("dev", {**stack, "bench": {**SHORT, "gpus": cards, "budget": 5}})
    done = user.run("bench", "-s", "dev", "--yes", "--json").ok()
    print(done.stderr)
    assert len(done.json["results"]) == 2
    assert (len(cloud.deployments), cloud.billing) == (2, [])


def test_serve_rents_a_container_that_stops_itself(user, cloud, image_registry, name, request):
    request.addfinalizer(lambda: user.run("connect", "--close", "-s", "it"))
    mirror = f"mirrors.images={image_registry.mirrors['images']}"
    words = ["--cloud", name, "--context", "512", "--set", mirror, "-s", "it", "--yes", "--json"]
    assert status_of(user.run("serve", "a/b", *words).ok().json) == 200
    assert user.run("status", "-s", "it", "--json").ok().json["guard"]["enforce"] == "host"
    user.run("down", "-s", "it", "--yes").ok()
    assert cloud.billing == []


def test_chat_and_connect_say_that_the_container_has_stopped(user, cloud, name):
    user.write_stack("dev", {"machine": {"cloud": name}, "models": [{"source": "a/b", **LEAN}]})
    user.run("up", "-s", "dev", "--yes").ok()
    (rental,) = cloud.billing
    rental.host.power_off()
    rental.status = {"runpod": "EXITED", "vast": "exited"}[name]
    for words in (["chat", "Hello"], ["connect"], ["connect", "--background"]):
        user.run(*words, "-s", "dev").fails(1, "has stopped, and its disk may still bill")
