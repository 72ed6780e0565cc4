"""LLAMALIFT_DEBUG=1 on a stack that has every kind of secret."""

import pytest

from tests.standins import machine
from tests.standins.hub import TOKEN
from tests.standins.quantacloud import KEY
from tests.standins.s3 import SECRET
from tests.support.lab.lab import ENGINE, RPC

pytestmark = pytest.mark.hosts


def test_it_shows_the_calls_of_every_process_and_no_secret(lab, user, hub, cloud, s3):
    files = {**machine.nvidia_smi(), **lab.more_packages()}
    cloud.make_host = lambda keys: lab.host(keys, files=files)
    hub.publish("team/tiny-GGUF", {"tiny-F16.gguf": user.model}, gated=True)
    stack = {
        "machine": {"cloud": "quantacloud"},
        "engine": {"path": ENGINE, "rpc": [RPC]},
        "models": [{"source": "team/tiny-GGUF:F16", "context": 512}],
        "server": {"gateway": {"members": ["ana"]}},
        "guard": {"max_hours": 1, "enforce": "host"},
        "keep": ["results"],
        "cache": "s3://team/p",
    }
    user.write_stack("dev", stack)
    user.env |= {"HF_TOKEN": TOKEN, "LLAMALIFT_DEBUG": "1"}

    up = user.run("up", "-s", "dev", "--yes", "--json").ok()
    assert up.json["proof"]["verdict"] == "full"
    host = cloud.billing[0].host
    server_key = host.sh("sed -n 's/^LLAMA_API_KEY=//p' /home/*/.llamalift/*/server/environment")
    member_key = user.run("connect", "-s", "dev", "--member", "ana", "--json").ok().json["api_key"]
    status = user.run("status", "-s", "dev").ok()
    assert (status.stderr.count("connecting to"), status.stderr.count("running pulumi")) == (1, 0)
    user.run("down", "--yes").ok()

    lines = [line for line in up.stderr.splitlines() if line.startswith("debug: ")]
    # The plugin launches and sets up, and the agent runs the host's commands.
    for call in ("POST /api/v1/deployments", "ensure_server", "systemctl", "went on after"):
        assert any(call in line for line in lines), call
    private_key = (user.state / "ssh/id_ed25519").read_text().splitlines()[2]
    secrets = [KEY, TOKEN, SECRET, server_key.strip("\"'"), member_key, private_key, "Signature="]
    assert [secret for secret in secrets if secret in user.transcript] == []
