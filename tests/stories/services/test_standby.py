"""A rented machine's first server, whose unit starts before its model is there."""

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
