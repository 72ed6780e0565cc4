"""A container that is restarted under a running stack, through the CLI and the real Pulumi."""

import pytest

from tests.standins import command_plugin
from tests.support import assets
from tests.support.waiting import until

pytestmark = pytest.mark.exhaustive


@pytest.fixture
def serve(lab, user, hub, clouds, tmp_path):
    """Brings a stack up on a cloud, and returns the stand-in and the container."""

    def serve(name, **sections):
        cloud = clouds(name)
        cloud.intervals = {}
        hub.publish("a/b", {"m-Q4_K_M.gguf": user.model})
        plugin = assets.sha256(command_plugin.publish(tmp_path))
        stack = {
            "machine": {"cloud": name},
            "models": [{"source": "a/b", "context": 512}],
            "guard": {"max_hours": 2},
            "mirrors": {"command_plugin": tmp_path.as_uri(), "command_plugin_sha256": plugin},
        }
        user.write_stack("dev", stack | sections)
        up(user)
        return cloud, cloud.billing[0].host

    yield serve
    user.run("connect", "--close", "-s", "dev")


def up(user):
    return user.run("up", "-s", "dev", "--yes", "--json").ok()


def status(user):
    return user.run("status", "-s", "dev", "--json").json


@pytest.mark.parametrize("name", ["runpod", "vast"])
def test_up_repairs_a_wiped_container(user, serve, name):
    cloud, container = serve(name, hooks=[{"remote": "touch ~/hooked"}])
    left = status(user)["seconds_left"]
    container.restart().await_ssh()

    said = "was restarted with an empty disk"
    assert said in status(user)["reason"]
    for words in (["logs"], ["ssh", "--", "true"], ["connect"], ["connect", "--background"]):
        user.run(words[0], "-s", "dev", *words[1:]).fails(1, said, "Run `llamalift up")

    repaired = up(user)
    assert said in repaired.stderr
    assert repaired.json["machine"]["address"]["port"] == container.port
    assert len(cloud.deployments) == 1
    assert container.sh("ls /root") == "hooked"
    now = status(user)
    assert (now["state"], left - 600 < now["seconds_left"] < left) == ("ready", True)
    assert up(user).json["changed"] is False


def test_plain_pulumi_repairs_a_wipe_that_left_the_port_alone(user, serve):
    _, container = serve("runpod")
    container.restart(keep_port=True)
    container.await_ssh()
    user.shell("pulumi up -s dev --yes --refresh -f").ok()
    assert status(user)["state"] == "ready"
    assert container.sh("ls /var/lib/llamalift-container/start-guard")


def test_a_restart_that_keeps_the_disk_brings_the_server_back(user, serve):
    _, container = serve("vast", hooks=[{"remote": "echo ran >>~/hooked"}])
    container.restart(wipe=False)
    until(lambda: container.sh("pgrep -x llama-server || true"), "the server runs by itself")
    assert "was restarted, and has moved" in status(user)["reason"]
    assert "downloaded" not in up(user).stderr
    assert status(user)["state"] == "ready"
    assert container.sh("cat /root/hooked") == "ran"


@pytest.mark.parametrize(("wipe", "said"), [(False, "Kept results"), (True, "emptied the disk")])
def test_down_keeps_what_a_restart_has_left(user, serve, wipe, said):
    cloud, container = serve("vast", keep=["results"])
    container.sh("mkdir -p /root/results; echo 7 >/root/results/score")
    container.restart(wipe=wipe).await_ssh()
    assert said in user.run("down", "-s", "dev", "--yes").ok().text
    assert cloud.billing == []
    kept = [path.read_text() for path in user.project.glob("kept/**/score")]
    assert kept == ([] if wipe else ["7\n"])
