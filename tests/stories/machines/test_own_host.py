"""`cloud: ssh` and plain `fab`, on a machine that the user keeps."""

import json
import shutil
import socket
import subprocess
import tempfile
from contextlib import suppress

import httpx
import pytest

from tests.support.assets import run
from tests.support.gguf.models import write_tiny_model
from tests.support.lab.hosts import is_open
from tests.support.lab.lab import ENGINE, RPC
from tests.support.waiting import until

pytestmark = pytest.mark.exhaustive

ON_RPC = {"install": "existing", "path": ENGINE, "rpc": [RPC]}
OURS_COULD_BE = (
    "find /home /root /opt /usr/local /etc/systemd /etc/apt /var/lib/llamalift* 2>&1 | sort"
)


@pytest.fixture
def ssh_agent(user):
    with tempfile.TemporaryDirectory() as short:
        user.env["SSH_AUTH_SOCK"] = f"{short}/agent"
        start = ["ssh-agent", "-D", "-a", user.env["SSH_AUTH_SOCK"]]
        with subprocess.Popen(start, stdout=subprocess.PIPE) as agent:
            agent.stdout.readline()
            yield
            agent.terminate()


def test_through_a_jump_host_with_the_agent_and_ssh_config(user, boot, ssh_agent):
    jump = boot()
    only_via_jump = f"Port 2222\nAllowUsers ubuntu@{jump.address}\nPort 22\n"
    host = boot({"/etc/ssh/sshd_config.d/jump.conf": only_via_jump, "/opt/theirs.txt": "keep"})
    ssh = user.home / ".ssh"
    run("ssh-add", ssh / "id_ed25519", env=user.env)
    (ssh / "id_ed25519").unlink()
    (ssh / "hosts").write_text(f"Host box\nHostName {host.address}\nPort 2222\nProxyJump gate\n")
    (ssh / "config").write_text(
        f'Include "{ssh}/hosts"\nHost gate\nHostName {jump.address}\nHost *\nUser ubuntu\n'
    )
    before = host.sh(OURS_COULD_BE)
    alias = """a "b" $(touch /tmp/x) $HOME %h \\ 'c';"""
    parts = write_tiny_model(user.project / "my $model.gguf", shards=2)
    models = [{"source": f"./{parts[0].name}", "alias": alias}]
    stack = {"machine": {"cloud": "ssh", "host": "box"}, "engine": ON_RPC, "models": models}
    user.write_stack("dev", stack)

    assert "uploaded" in user.run("up", "-s", "dev").ok().stderr
    assert (
        user.run("ssh", "-s", "dev", "--", "echo $SSH_CLIENT").ok().stdout.startswith(jump.address)
    )

    with socket.create_server(("127.0.0.1", 8080)):
        user.run("connect", "-s", "dev", "--port", "8080").fails(2, "in use")
        tunnel = user.start("connect", "-s", "dev", "--json", stderr=subprocess.DEVNULL)
        details = json.loads(tunnel.stdout.readline())
    follow = user.start("logs", "-s", "dev", "-f", "-n", "1")

    def served():
        headers = {"Authorization": f"Bearer {details['api_key']}"}
        with suppress(httpx.TransportError):
            return httpx.get(f"{details['base_url']}/models", headers=headers).json().get("data")
        return None

    try:
        assert details["base_url"] == "http://127.0.0.1:8081/v1"
        assert served()[0]["id"] == alias
        follow.stdout.readline()
        unit = host.sh("ls /etc/systemd/system | grep llamalift")
        host.sh(f"systemctl stop {unit}")
        assert served() is None
        host.sh(f"systemctl start {unit}")
        assert until(served, "the same tunnel serves again")[0]["id"] == alias
        assert any("listening on" in line for line in follow.stdout)
    finally:
        for process in (tunnel, follow):
            process.terminate()
            process.communicate()
    assert not is_open("127.0.0.1", 8081)

    user.run("down").ok()
    assert host.sh(OURS_COULD_BE) == before
    assert "llama-server" not in host.sh("ps -e")


def test_a_changed_host_key_is_refused_until_it_is_accepted(user, boot):
    host = boot()
    stack = user.ssh_stack(host, engine=ON_RPC)
    stack["machine"]["user"] = "root"
    user.write_stack("dev", stack)
    # The user's own record, of a type that we would not ask for first.
    known = host.sh("cut -d' ' -f1,2 /etc/ssh/ssh_host_ecdsa_key.pub")
    (user.home / ".ssh/known_hosts").write_text(f"{host.address} {known}\n")
    user.run("up", "-s", "dev").ok()
    assert host.sh("ps -o uid= -C llama-server") != "0"

    host.sh("rm /etc/ssh/ssh_host_*; ssh-keygen -A; systemctl restart ssh")
    for command in ("up", "ssh", "down"):
        user.run(command, "-s", "dev").fails(1, "has changed", "--accept-host-key")
    user.run("up", "-s", "dev", "--accept-host-key").ok()
    user.run("ssh", "-s", "dev", "--", "true").ok()
    user.run("down").ok()
    assert "llamalift" not in host.sh("ls /var/lib")


@pytest.mark.hosts
def test_conda_needs_no_root_and_a_dead_host_is_cleaned_later(lab, user, boot):
    host = boot({"/etc/sudoers.d/ubuntu": ""})
    user.write_stack("dev", user.ssh_stack(host, engine={"install": "source"}, mirrors=lab.mirrors))
    user.run("up", "-s", "dev").fails(1, "Step facts failed", "password", "install: conda")

    user.write_stack("dev", user.ssh_stack(host, engine={"install": "conda"}, mirrors=lab.mirrors))
    up = user.run("up", "-s", "dev", "--json").ok()
    assert "as a detached process" in up.stderr
    assert up.json["proof"]["backend"] == "cpu"

    host.power_off()
    assert "still on it" in user.run("down").ok().stderr
    host.boot().await_ssh()
    user.run("down", "-s", "dev").ok()
    assert host.sh("ls -A /home/ubuntu").split() == [".bash_logout", ".bashrc", ".profile"]


def test_a_refused_login_names_what_to_check(user, boot):
    host = boot()
    stack = user.ssh_stack(host, engine=ON_RPC)
    stack["machine"]["user"] = "nobody-here"
    user.write_stack("dev", stack)
    user.run("up", "-s", "dev").fails(1, "refuses the login nobody-here", "machine.user")


def test_a_key_file_and_a_proxy_command(user, boot):
    host = boot()
    (user.home / ".ssh/id_ed25519").rename(user.home / "my key")
    proxy = f"ssh -F none -i '{user.home}/my key' -o UserKnownHostsFile=/dev/null -o LogLevel=ERROR"
    (user.home / ".ssh/config").write_text(
        f"Host inside\nHostName localhost\nUser ubuntu\nProxyCommand {proxy} "
        f"-o StrictHostKeyChecking=accept-new -W %h:%p ubuntu@{host.address}\n"
    )
    machine = {"cloud": "ssh", "host": "inside", "key_file": "~/my key"}
    user.write_stack("dev", {**user.ssh_stack(host, engine=ON_RPC), "machine": machine})
    user.run("up", "-s", "dev").ok()
    client = user.run("ssh", "-s", "dev", "--", "echo $SSH_CLIENT").ok().stdout
    assert client.startswith("127.0.0.1 ")


def test_fab_runs_the_steps_one_by_one_or_together_with_no_pulumi(user, boot):
    host = boot()
    user.write_stack("dev", user.ssh_stack(host, engine=ON_RPC))
    listing = user.shell("fab -r provision --list").ok().stdout
    assert {"setup", "keyring", "cuda", "engine", "models", "server", "proof"} < set(
        listing.split()
    )
    shutil.rmtree(user.state / "pulumi")

    user.fab(host, "server").fails(1, "Run the step engine first")
    assert "not needed for install: existing" in user.fab(host, "cuda", "engine").ok().stdout
    user.fab(host, "server").fails(1, "Run the step models first")
    assert "on the GPU" in user.fab(host, "models", "server", "proof").ok().stdout
    key = user.fab(host, "key").ok().stdout.strip()
    assert "server: runs under systemd" in user.fab(host, "setup").ok().stdout
    assert host.sh(f"curl -sf -H 'Authorization: Bearer {key}' 127.0.0.1:8080/props")
    user.fab(host, "remove").ok()
    assert "llama-server" not in host.sh("ps -e")
    assert not (user.state / "pulumi").exists()
