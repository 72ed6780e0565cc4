"""A tunnel's ports and its process. Stories open real ones."""

import socket
import subprocess
import sys

import pytest

from llamalift.errors import BadInput
from llamalift.project.project import Project
from llamalift.targets import tunnel
from llamalift.targets.tunnel import Tunnel
from llamalift.values.machine import Machine
from tests.support.renting import target
from tests.support.waiting import free_port

# All that the released version's tunnel leaves to be found by.
RELEASED_TUNNEL = """
import fcntl, json, os, sys
file = open(sys.argv[1], "a")
fcntl.flock(file, fcntl.LOCK_EX)
json.dump({"pid": os.getpid(), "local": 8081, "remote": 8080}, file)
file.flush()
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_a_tunnel_that_the_released_version_left_open_is_closed(project):
    file = project.ensure_state() / "tunnels" / "dev.json"
    file.parent.mkdir()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", RELEASED_TUNNEL, file], **pipes) as process:
        process.stdout.readline()
        assert Tunnel(project, "dev").ports() == (8081, 8080)
        assert Tunnel(project, "dev").close()
        assert process.wait() < 0
    assert not Tunnel(project, "dev").close()


def test_this_computer_lends_the_servers_own_port(project):
    machine = Machine(stack="dev", name="llama", label="dev-1", cloud="local", id="dev-1")
    with Tunnel(project, "dev").borrow_port(target(project, machine), machine, 8080) as port:
        assert port == 8080


def test_each_stack_keeps_its_local_port(project):
    remote, one, two = free_port(), Tunnel(project, "one"), Tunnel(project, "two")
    assert one.choose_port(None, remote) == (remote, None)
    second, remark = two.choose_port(None, remote)
    assert second > remote
    assert "another stack" in remark
    assert two.choose_port(None, remote) == (second, None)
    with socket.create_server(("127.0.0.1", remote)):
        port, remark = one.choose_port(None, remote)
        assert port > second
        assert f"still point to {remote}" in remark
        with pytest.raises(BadInput, match="in use"):
            one.choose_port(remote, remote)
    assert one.choose_port(None, remote) == (remote, None)


@pytest.mark.parametrize(("passed", "slept"), [(0.2, False), (5, False), (3600, True)])
def test_a_jump_of_the_clock_means_that_the_computer_slept(monkeypatch, passed, slept):
    with monkeypatch.context() as patch:
        patch.setattr(tunnel.time, "time", iter([0, passed]).__next__)
        found = tunnel._pause(0)
    assert found == slept
