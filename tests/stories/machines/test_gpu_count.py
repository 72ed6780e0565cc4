"""`gpus: auto` through `up`, the lock file and a later change."""

import json

import pytest

from tests.support.lab.lab import ENGINE, RPC

pytestmark = pytest.mark.exhaustive


def test_auto_settles_on_the_machine_that_is_rented(lab, user, cloud):
    def up(gpus):
        stack = {
            "machine": {"cloud": "quantacloud", "gpus": gpus},
            "engine": {"path": ENGINE, "rpc": [RPC]},
            "models": [{"source": "./tiny.gguf", "context": 512}],
            "mirrors": lab.mirrors,
        }
        user.write_stack("dev", stack)
        return user.run("up", "-s", "dev", "--yes")

    cloud.offers = [each for each in cloud.offers if each["priceHourly"] > 0.9]
    assert "2 x RTX A6000" in up("auto").ok().stderr
    lock = json.loads((user.project / "stacks/dev.lock.json").read_text())
    assert lock["observed"]["gpu"] == "2 x rtx-a6000"

    (machine,) = cloud.billing
    server = machine.host.sh("pgrep llama-server")
    cloud.offers = []
    up("auto").ok()
    up(2).ok()
    assert machine.host.sh("pgrep llama-server") == server
