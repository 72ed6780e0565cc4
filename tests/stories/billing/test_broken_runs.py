"""A seeded sample of the faults in test_breaking.py, through the CLI and the real Pulumi."""

import os
import random
import signal
import threading
from contextlib import suppress

import pytest

from tests.standins.cloud import Cut
from tests.support.faults import faults_at
from tests.support.lab.lab import ENGINE, QUICK_BUILD, RPC
from tests.support.processes import family
from tests.support.waiting import until

pytestmark = pytest.mark.exhaustive

SEED = int(os.environ.get("FAULT_SEED", "1"))
_CALLS = {
    "quantacloud": (
        ["POST /users/me/ssh-keys", "POST /deployments"],
        ["POST /deployments/{}/stop"],
    ),
    "lambda": (["POST /instance-operations/launch"], ["POST /instance-operations/terminate"]),
    "aws": (["CreateSecurityGroup", "RunInstances"], ["TerminateInstances", "DeleteSecurityGroup"]),
}


def sample():
    chance = random.Random(SEED)

    def pick(calls):
        return (call := chance.choice(calls)), chance.choice(faults_at(call))

    worst = signal.SIGKILL, True
    fixed = ("quantacloud", ("POST /deployments", worst), ("POST /deployments/{}/stop", worst))
    return [fixed, *((name, *map(pick, calls)) for name, calls in _CALLS.items())]


def broken(user, cloud, command, call, fault):
    def kill():
        # As when the computer loses power. The other signals go where a user would send them.
        for pid in family(process.pid) if fault[0] == signal.SIGKILL else [process.pid]:
            with suppress(ProcessLookupError):
                os.kill(pid, fault[0])

    cloud.faults[call] = [Cut(kill, fault[1]) if isinstance(fault, tuple) else fault]
    with user.start(command, "-s", "dev", "--yes") as process:
        output = process.communicate()[0]
    assert (cloud.faults[call], "Traceback" in output) == ([], False), output
    assert len(cloud.billing) <= 1


@pytest.fixture
def stack(lab, user, hub):
    hub.publish("a/b", {"m-Q4_K_M.gguf": user.model})
    return {
        "engine": {"install": "existing", "path": ENGINE, "backend": "rpc", "rpc": [RPC]},
        "models": [{"source": "a/b", "context": 512}],
        "timeouts": {"lag": 3},
    }


@pytest.mark.parametrize(("name", "of_up", "of_down"), sample(), ids=str)
def test_up_converges_and_down_leaves_nothing(user, clouds, stack, name, of_up, of_down):
    cloud = clouds(name)
    user.write_stack("dev", {**stack, "machine": {"cloud": name}})
    broken(user, cloud, "up", *of_up)
    served = user.run("up", "-s", "dev", "--yes", "--json").ok().json
    assert [each.id for each in cloud.deployments] == [served["machine"]["id"]]

    broken(user, cloud, "down", of_down[0].format(served["machine"]["id"]), of_down[1])
    assert "Pulumi could not" not in user.run("down", "-s", "dev", "--yes").ok().stderr
    assert (cloud.billing, cloud.leftovers()) == ([], [])
    state = user.shell("pulumi stack export -s dev").ok().stdout
    assert ("pending_operations" in state, "index:Machine" in state) == (False, False)


def test_a_set_up_outlives_a_cut_in_its_build_and_a_reboot_in_its_download(
    lab, user, hub, cloud, stack
):
    engine = {"install": "source", "backend": "rpc", "rpc": [RPC], "cmake_args": QUICK_BUILD}
    sections = {"machine": {"cloud": "quantacloud"}, "engine": engine, "mirrors": lab.mirrors}
    user.write_stack("dev", {**stack, **sections})
    rebooted = threading.Event()
    hub.cdn.faults = [{"gate": lambda offset: offset and rebooted.wait()}]
    with user.start("up", "-s", "dev", "--yes") as process:
        until(hub.cdn.downloads, "the download has begun")
        host = cloud.billing[0].host
        until(lambda: host.sh("pgrep -x cmake || true"), "the build has begun", 600)
        host.sh("pkill -f '^sshd: ubuntu'")
        until(
            lambda: host.sh("ls /home/ubuntu/.llamalift/*/engines/*/bin 2>&- || true"),
            "it is built",
            1500,
        )
        host.power_off()
        rebooted.set()
        host.boot()
        output = process.communicate()[0]
    if process.returncode:
        assert "still billing" in output
        user.run("up", "-s", "dev").ok()
    assert user.run("status", "-s", "dev", "--json").ok().json["state"] == "ready"
    user.run("down", "--yes").ok()
    assert (len(cloud.deployments), cloud.billing) == (1, [])
