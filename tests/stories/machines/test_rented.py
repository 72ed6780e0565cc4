"""The main job, from `up` to `down`, on a real model and an engine that is really compiled."""

import json

import httpx
import openai
import pytest

from llamalift.plan.routes.versions import PINNED_SOURCE
from tests.standins.hub import TOKEN
from tests.standins.quantacloud import KEY
from tests.support import assets
from tests.support.lab.hosts import is_open
from tests.support.lab.lab import QUICK_BUILD, RPC
from tests.support.processes import command_lines
from tests.support.waiting import until

pytestmark = pytest.mark.hosts


def ask(client):
    question = {"role": "user", "content": "What is the capital of France?"}
    reply = client.chat.completions.create(
        model="smol", messages=[question], temperature=0, max_tokens=12
    )
    return reply.choices[0].message.content


def test_a_stack_serves_is_stopped_and_is_rebuilt(lab, user, hub, cloud):
    # The real model, converted by us, then published as a gated GGUF repository.
    user.write_stack("convert", {"machine": {"cloud": "local"}, "models": str(assets.smollm2())})
    user.run("lock", "-s", "convert").ok()
    (gguf,) = user.cache_folder.glob("converted/*/*.gguf")
    hub.publish("team/smol-GGUF", {"smol-F16.gguf": gguf}, gated=True)
    user.env["HF_TOKEN"] = TOKEN
    stack = {
        "machine": {"cloud": "quantacloud", "max_price": 1},
        "engine": {"install": "source", "backend": "rpc", "rpc": [RPC], "cmake_args": QUICK_BUILD},
        "models": [{"source": "team/smol-GGUF:F16", "alias": "smol", "context": 1024}],
        "mirrors": lab.mirrors,
    }
    user.write_stack("dev", stack)

    with command_lines() as commands:
        up = user.run("up", "-s", "dev", "--yes").ok()
        assert "1 x RTX A6000 on quantacloud in us-east-1, $0.48 an hour" in up.stderr
        for step in ("cloud-init says done", "compute capability 8.6", "driver 570.124.06"):
            assert step in up.stderr
        assert "compiled llama.cpp b12651" in up.stderr
        assert " of 270.9 MB" in up.stderr
        assert "Paris" in up.stdout
        (first,) = cloud.billing
        assert first.host.sh("ps -o user= -C llama-server") == "ubuntu"
        assert first.host.sh("systemctl is-active 'llamalift-dev-*'") == "active"

        status = user.run("status", "-s", "dev", "--json").ok().json
        assert (status["state"], status["machine"]["id"]) == ("ready", first.id)
        assert status["proof"]["verdict"] == "full"
        assert status["proof"]["weights_mib"]["RPC0"] > 256

        details = user.run("connect", "-s", "dev", "--background", "--json").ok().json
        try:
            client = openai.OpenAI(base_url=details["base_url"], api_key=details["api_key"])
            assert "Paris" in ask(client)
            keyless = httpx.post(f"{details['base_url']}/chat/completions", json={})
            assert keyless.status_code == 401
            assert not is_open(first.host.address, 8080)

            # The branch moves, and someone stops the machine in the console.
            hub.publish("team/smol-GGUF", {"smol-F16.gguf": user.model}, gated=True)
            cloud.end(first)
            assert user.run("status", "-s", "dev", "--json").ok().json["state"] == "gone"

            again = user.run("up", "-s", "dev", "--yes").ok()
            assert "restored the build from your cache folder" in again.stderr
            (second,) = cloud.billing
            assert second.id != first.id
            until(lambda: is_open("127.0.0.1", 8080), "the tunnel has followed")
            assert "Paris" in ask(client)
            host_logs = second.host.sh(
                "cd /home/ubuntu/.llamalift/*; cat jobs/* server/log server/settings.json "
                "/etc/systemd/system/llamalift-*; journalctl --no-pager"
            )
            assert second.host.sh("stat -c %a /home/*/.llamalift/*/server/environment") == "600"

            down = user.run("down", "--yes").ok()
            assert "confirms that it has ended" in down.stdout
            assert cloud.billing == []
            assert not is_open("127.0.0.1", 8080)
        finally:
            user.run("connect", "-s", "dev", "--close")

    assert user.run("status", "-s", "dev", "--json").ok().json["state"] == "absent"
    assert len(cloud.keys[KEY]) == 1
    lock = json.loads((user.project / "stacks/dev.lock.json").read_text())
    assert lock["resolved"]["engine"]["commit"] == PINNED_SOURCE.commit

    private_key = (user.state / "ssh/id_ed25519").read_text().splitlines()[2]
    stored = [path for top in (user.home, user.project) for path in top.rglob("*")]
    texts = {
        str(path): path.read_text(errors="replace")
        for path in stored
        if path.is_file() and path.suffix != ".gguf"
    }
    texts |= {"output": user.transcript, "host": host_logs, "arguments": "".join(commands)}
    assert any("llama-server" in command for command in commands)
    for where, text in texts.items():
        assert not [secret for secret in (KEY, TOKEN, details["api_key"]) if secret in text], where
        assert private_key not in text or where.startswith(str(user.state / "ssh")), where
