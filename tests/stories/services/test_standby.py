"""A rented machine's first server, whose unit starts before its model is there."""

import signal
import threading

import pytest

from llamalift.plan.routes.versions import PINNED_BINDINGS
from tests.support.lab.lab import ENGINE, RPC

UNIT_STARTS = "journalctl -u 'llamalift-dev-*' -o cat | grep -c ^Started"


@pytest.mark.parametrize(
    "engine",
    [
        pytest.param({"path": ENGINE}, marks=pytest.mark.hosts, id="program"),
        pytest.param(
            {"server": "llama-cpp-python", "install": "wheel", "version": PINNED_BINDINGS},
            marks=pytest.mark.exhaustive,
            id="bindings",
        ),
    ],
)
def test_the_unit_that_waited_is_the_one_that_serves(lab, user, cloud, engine):
    if "server" in engine:
        lab.publish_wheel("cpu", version=PINNED_BINDINGS)
    stack = {
        "machine": {"cloud": "quantacloud"},
        "engine": {**engine, "backend": "rpc", "rpc": [RPC]},
        "models": [{"source": "./tiny.gguf", "context": 512}],
        "mirrors": lab.mirrors,
    }
    user.write_stack("dev", stack)
    up = user.run("up", "-s", "dev", "--yes").ok()
    assert "standby: the server's unit waits for the models" in up.stderr
    assert cloud.billing[0].host.sh(UNIT_STARTS) == "1"


@pytest.mark.exhaustive
def test_a_unit_that_waits_for_other_settings_is_replaced(lab, user, hub, cloud):
    hub.publish("a/b", {"m-Q4_K_M.gguf": user.model})
    stack = {
        "machine": {"cloud": "quantacloud"},
        "engine": {"path": ENGINE, "backend": "rpc", "rpc": [RPC]},
        "models": [{"source": "a/b", "context": 512}],
        "mirrors": lab.mirrors,
    }
    user.write_stack("dev", stack)
    release = threading.Event()
    hub.cdn.faults = [{"gate": lambda offset: offset and release.wait()}]
    try:
        with user.start("up", "-s", "dev", "--yes") as up:
            assert any("waits for the models" in line for line in up.stdout)
            up.send_signal(signal.SIGINT)
            assert "still billing" in up.stdout.read()
    finally:
        release.set()

    user.write_stack("dev", {**stack, "server": {"port": 8099}})
    assert user.run("up", "-s", "dev", "--yes", "--json").ok().json["proof"]["verdict"] == "full"
    assert cloud.billing[0].host.sh(UNIT_STARTS) == "2"
