"""Connecting ahead through OpenSSH, on a real host."""

import logging
from pathlib import Path

import pytest

from llamalift.onhost.system.operations import list_running
from llamalift.project.project import Project
from llamalift.remote.host_keys import HostKeyRefused
from llamalift.remote.openssh import OpenSshHost
from llamalift.targets.owned import SshTarget
from llamalift.values.intent import Intent
from llamalift.values.machine import Address
from tests.support.assets import run
from tests.support.stacks import machine
from tests.support.waiting import until

pytestmark = pytest.mark.hosts


@pytest.fixture(scope="module")
def key(tmp_path_factory):
    path = tmp_path_factory.mktemp("keys") / "the key"
    run("ssh-keygen", "-qN", "", "-t", "ed25519", "-f", path)
    return path


@pytest.fixture(scope="module")
def host(lab, key):
    booted = lab.host([Path(f"{key}.pub").read_text().strip()])
    yield booted.boot().await_ssh()
    booted.delete()


@pytest.fixture
def target(user):
    return SshTarget(Project(user.project), Intent())


@pytest.fixture
def known(target, host, key):
    """A machine whose key is pinned, and which has the agent."""
    address = Address(host=host.address, user="ubuntu", key_file=str(key))
    found = target.log_in(machine(target.project, cloud="ssh", address=address))
    with target.open(found) as agent:
        agent.install()
    return found


def list_sessions(host):
    return host.sh("pgrep -u ubuntu -x sshd || true").split()


def test_all_calls_share_one_login_and_the_agent_is_not_sent_again(target, known, caplog):
    caplog.set_level(logging.DEBUG, "llamalift.remote")
    with target.connect_ahead(known, [list_running.__module__]):
        for _ in range(2):
            with target.open(known) as agent:
                assert agent.install(create=False)
                assert agent.call(list_running) == []
    steps = [message.split()[0] for message in caplog.messages]
    assert steps == ["connecting", "looking", "calling", "calling"]


def test_the_connection_ends_with_the_block(target, known, host):
    with target.connect_ahead(known, [list_running.__module__]), target.open(known):
        assert list_sessions(host)
    until(lambda: not list_sessions(host), "the login has ended")


def test_a_missing_agent_is_installed_over_the_same_connection(target, known, host):
    host.sh(f"rm -r /home/ubuntu/.llamalift/{known.label}/agent-*")
    with target.connect_ahead(known, [list_running.__module__]), target.open(known) as agent:
        agent.install()
        assert (type(agent.host), agent.call(list_running)) == (OpenSshHost, [])


def test_a_call_logs_in_anew_after_a_break(target, known, host):
    with target.connect_ahead(known, [list_running.__module__]), target.open(known, 30) as agent:
        host.sh(f"kill {' '.join(list_sessions(host))} || true")
        assert agent.call(list_running) == []


def test_a_changed_host_key_is_refused_and_explained(target, known, key):
    other = " ".join(Path(f"{key}.pub").read_text().split()[:2])
    target.host_keys().pin(target.hops(known)[-1].pin, other)
    refusal = pytest.raises(HostKeyRefused, match="has changed")
    with refusal, target.connect_ahead(known), target.open(known) as agent:
        agent.install()
