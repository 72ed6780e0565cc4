"""A server that was proven stays, or comes back: after a bad change, a crash or a reboot."""

import os
import signal
import subprocess

import pytest

from tests.standins.machine import nvidia_smi
from tests.support import assets
from tests.support.clients import HELLO, client, status_of
from tests.support.gguf.models import write_tiny_encoder, write_tiny_model
from tests.support.lab.lab import ENGINE, RPC
from tests.support.waiting import free_port, until

pytestmark = pytest.mark.exhaustive

# As a CUDA build, but one that goes on with the CPU when its GPU has gone.
FALLS_BACK = f"""\
#!/bin/bash
[[ $1 == --help ]] && exec {ENGINE} --help
[[ $1 == --list-devices ]] && exec echo '  CUDA0: A card (49140 MiB, 48000 MiB free)'
[[ -e /etc/gpu-gone ]] && exec {ENGINE} "${{@/#CUDA0/none}}"
exec {ENGINE} --rpc {RPC} "${{@/#CUDA0/RPC0}}"
"""
SLOW = '#!/bin/bash\n[[ $* == *--port* ]] && exec sleep 999\nexec /opt/llama-server "$@"\n'
FAILS_TO_START = {"source": "./tiny.gguf", "extra_args": "--grammar-file /no/such.gbnf"}
LOGS = "cat /home/ubuntu/.llamalift/*/server/log*"


def answers(details, model="tiny"):
    reply = client(details).chat.completions.create(model=model, messages=HELLO, max_tokens=3)
    return reply.usage.completion_tokens == 3


@pytest.mark.hosts
def test_a_unit_survives_bad_changes_a_crash_and_a_reboot_but_never_on_the_cpu(user, boot):
    host = boot({**nvidia_smi(), "/opt/llama-server": (FALLS_BACK, 0o755)})
    write_tiny_model(user.project / "other.gguf", seed=1)
    good = user.ssh_stack(host, engine={"path": "/opt/llama-server"})
    user.write_stack("dev", good)
    details = user.run("up", "-s", "dev", "--connect", "--json").ok().json
    watch = None
    try:
        changes = [
            (FAILS_TO_START, "Step server failed"),
            ({"source": "./other.gguf", "tools": True}, "Step proof failed"),
        ]
        for model, cause in changes:
            user.write_stack("dev", {**good, "models": [model], "server": {"port": 9000}})
            user.run("up", "-s", "dev").fails(1, cause, "last good server was put back")
            assert answers(details)
        assert "other.gguf" in user.run("logs", "-s", "dev", "--step", "failed").ok().stdout
        assert user.run("status", "-s", "dev", "--json").ok().json["state"] == "ready"

        # A change that is interrupted while its server loads.
        host.write("/opt/slow-server", SLOW, 0o755)
        user.write_stack("dev", {**good, "engine": {"path": "/opt/slow-server"}})
        with user.start("up", "-s", "dev") as interrupted:
            until(lambda: host.sh("pgrep -x sleep || true"), "it is loading")
            interrupted.send_signal(signal.SIGINT)
            assert "last good server was put back" in interrupted.communicate()[0]
        assert answers(details)

        # The open tunnel follows the server to another port.
        user.write_stack("dev", {**good, "server": {"port": 9000}})
        pid = user.run("up", "-s", "dev", "--json").ok().json["proof"]["pid"]
        assert "other.gguf" not in host.sh("find /home/ubuntu/.llamalift/*/models")
        until(lambda: status_of(details) == 200, "the tunnel has followed")

        host.sh("echo 37 >/run/gpu-load")
        watch = user.start("status", "-s", "dev", "--watch")
        first = watch.stdout.readline()
        assert "ready | GPU 0: 37% busy, " in first
        assert "of 49,140 MiB | tiny: 0 of 4 slots busy, 0.0 tokens a second" in first
        host.sh(f"touch /etc/gpu-gone; kill -9 {pid}")
        warned = next(line for line in watch.stdout if "has left the GPU" in line)
        assert "tiny.gguf came up with 0.0 MiB on the GPU" in warned
        assert "refused to serve" in host.sh(LOGS)

        host.sh("rm /etc/gpu-gone")
        host.power_off()
        host.boot().await_ssh()
        until(lambda: status_of(details) == 200, "the server and the tunnel are back")
        assert answers(details)
        assert any("ready | GPU 0" in line for line in watch.stdout)
        host.sh("chmod -x /usr/bin/nvidia-smi")
        assert any("nvidia-smi fails" in line for line in watch.stdout)
    finally:
        if watch:
            watch.send_signal(signal.SIGINT)
            watch.communicate()
        user.run("connect", "-s", "dev", "--close")
    assert watch.returncode == 0


def test_without_root_cron_starts_it_after_a_reboot(lab, user, boot):
    host = boot({**lab.more_packages(), "/etc/sudoers.d/ubuntu": ""})
    user.write_stack("dev", user.ssh_stack(host, engine={"path": ENGINE, "rpc": [RPC]}))
    assert "neither root nor cron" in user.fab(host, "setup").ok().stdout
    theirs = "0 3 * * * true # mine"
    host.sh(f"apt-get update; apt-get install -y cron; echo '{theirs}' | crontab -u ubuntu -")
    assert "warning" not in user.fab(host, "setup").ok().stdout
    host.power_off()
    host.boot().await_ssh()
    until(lambda: "ok" in host.sh("curl -s 127.0.0.1:8080/health || true"), "it is back")
    assert "on the GPU" in user.fab(host, "proof").ok().stdout
    user.fab(host, "remove").ok()
    assert host.sh("crontab -u ubuntu -l") == theirs


def test_a_local_router_of_an_older_build_keeps_its_keys_and_comes_back(user):
    write_tiny_encoder(user.project / "encoder.gguf")
    stack = {
        "machine": {"cloud": "local"},
        "engine": {"path": str(assets.conda_server()), "backend": "cpu"},
        "models": ["./tiny.gguf", "./encoder.gguf"],
        "server": {"port": free_port()},
    }

    def up(*words, **server):
        user.write_stack("local", {**stack, "server": {**stack["server"], **server}})
        return user.run("up", "--connect", "--json", *words)

    try:
        first = up().ok().json
        states = [each.status["value"] for each in client(first).models.list()]
        assert states == ["loaded", "loaded"]
        os.kill(first["proof"]["pid"], signal.SIGKILL)
        until(lambda: list(user.data_folder.glob("**/server/log.previous")), "it starts again")
        until(lambda: status_of(first, "/props") == 200, "it is back")
        assert answers(first)

        rotated = up("--rotate", "server").ok().json
        assert rotated["changed"]
        assert (status_of(first, "/props"), status_of(rotated, "/props")) == (401, 200)
        up("--rotate", "ana").fails(2, "no key of ana")

        up(api_key="$MY_KEY").fails(2, "local.yaml:", "MY_KEY is not set")
        user.env["MY_KEY"] = "a-key-of-my-own"
        stack["models"][0] = {"source": "./tiny.gguf", "tools": True}
        up(api_key="$MY_KEY").fails(1, "Step proof failed", "was put back", "still the old one")
        assert user.run("keys", "--json").ok().json["api_key"] == rotated["api_key"]
        assert answers(rotated)

        stack["models"][0] = "./tiny.gguf"
        fixed = up(api_key="a-key-of-my-own").ok().json
        assert (fixed["api_key"], status_of(rotated, "/props")) == ("a-key-of-my-own", 401)
        assert not up(api_key="${MY_KEY}").ok().json["changed"]
        up("--rotate", "all", api_key="$MY_KEY").fails(2, "change it there")
        state = [path for path in user.state.rglob("*") if path.is_file()]
        assert not [path for path in state if b"a-key-of-my-own" in path.read_bytes()]

        line = user.run("connect", "--json").ok().json["curl"]
        assert "chat.completion" in subprocess.getoutput(line)
        browser = {"BROWSER": """sh -c 'echo $0 >"$HOME/opened"' %s"""}
        user.run("connect", "--open", env=browser).ok()
        assert (user.home / "opened").read_text().strip() == fixed["web_ui"]
    finally:
        user.run("down", "-s", "local")
