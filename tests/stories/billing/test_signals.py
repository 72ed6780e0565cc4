"""Commands whose terminal goes away, or that are killed."""

import os
import signal
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support import assets
from tests.support.clients import status_of
from tests.support.lab.lab import ENGINE, RPC
from tests.support.waiting import free_port, until

pytestmark = pytest.mark.exhaustive


@pytest.fixture
def download(user, hub):
    """A local stack, whose model's download stands still until the event is set."""
    hub.publish("a/b", {"m-Q4_K_M.gguf": user.model})
    stack = {
        "machine": {"cloud": "local"},
        "engine": {"path": str(assets.conda_server()), "backend": "cpu"},
        "models": [{"source": "a/b", "context": 512}],
        "server": {"port": free_port()},
    }
    user.write_stack("local", stack)
    release = threading.Event()
    hub.cdn.faults = [{"gate": lambda offset: offset and release.wait()}]
    yield release
    release.set()
    user.run("down", "-s", "local")


def alive_in_session(leader):
    found = []
    for path in Path("/proc").glob("[0-9]*/exe"):
        with suppress(OSError):
            if os.getsid(int(path.parent.name)) == leader:
                found.append(os.readlink(path))  # a zombie has none
    return found


def test_up_under_nohup_survives_a_hang_up(user, hub, download):
    user.program.insert(0, "nohup")
    with user.start("up") as up:
        until(hub.cdn.downloads, "the download has begun")
        up.send_signal(signal.SIGHUP)
        download.set()
        said = up.stdout.read()
    assert up.returncode == 0, said


@pytest.mark.parametrize("victim", ["llamalift", "Pulumi"])
def test_no_process_of_pulumis_outlives_a_kill(user, hub, download, victim):
    with user.start("up") as up:
        until(hub.cdn.downloads, "the download has begun")
        pulumi = int(assets.run("pgrep", "-P", up.pid, "-x", "pulumi"))
        sidecar = int(assets.run("pgrep", "-P", up.pid, "-f", "llamalift.infra.sidecar"))
        os.kill(up.pid if victim == "llamalift" else pulumi, signal.SIGKILL)
        up.stdout.read()
    until(lambda: not alive_in_session(pulumi), "Pulumi's processes have ended")
    until(lambda: not alive_in_session(sidecar), "the sidecar's processes have ended")
    download.set()
    user.run("up").ok()


def test_a_tunnel_under_nohup_survives_a_hang_up(user, boot):
    user.write_stack("dev", user.ssh_stack(boot(), engine={"path": ENGINE, "rpc": [RPC]}))
    user.run("up", "-s", "dev").ok()
    details = user.run("connect", "-s", "dev", "--background", "--json").ok().json
    user.run("connect", "-s", "dev", "--close").ok()
    user.program.insert(0, "nohup")
    with user.start("connect", "-s", "dev") as tunnel:
        until(lambda: status_of(details) == 200, "the tunnel is open")
        tunnel.send_signal(signal.SIGHUP)
        assert status_of(details) == 200
        user.run("chat", "-s", "dev", "--max-tokens", "1", "Hi").ok()
        assert tunnel.poll() is None
        tunnel.terminate()
