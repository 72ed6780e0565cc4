"""The agent that stays between calls, over real SSH."""

import pytest

from llamalift.errors import Cancelled
from llamalift.onhost.download.checked_file import receive_file
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.server.checks.health import await_loaded
from llamalift.onhost.system.facts import find_missing_programs
from llamalift.onhost.system.operations import list_running
from llamalift.onhost.work.jobs import follow_job, start_job
from tests.support.agents import agent_over_ssh
from tests.support.waiting import until


@pytest.fixture
def host(boot):
    return boot()


@pytest.fixture
def remote(host, user):
    with agent_over_ssh(host, user) as agent:
        yield agent


def agents(host):
    return host.sh("pgrep -f 'agent-[0-9a-f]+ serve$' || true").split()


def test_one_process_answers_calls_and_failures_until_the_block_ends(host, remote):
    file = {"path": "a", "size": 2, "sha256": None}
    with remote.reusing_processes():
        assert remote.call(list_running) == []
        (first,) = agents(host)
        with pytest.raises(HostError, match="The server exited"):
            remote.call(await_loaded, timeout=1)
        remote.call_once(receive_file, payload=[b"a\n"])(file, offset=0)
        # A request far longer than a pipe's buffer.
        names = [f"missing-{number}" * 20 for number in range(1000)]
        assert remote.call(find_missing_programs, programs=["sh", *names]) == names
        assert agents(host) == [first]
    until(lambda: not agents(host), "it has ended")
    assert host.sh(f"cat {remote.root}/a") == "a"


def test_a_crash_is_reported_and_a_dead_process_or_connection_is_replaced(host, remote):
    with remote.reusing_processes():
        with pytest.raises(HostError, match=r"failed unexpectedly \(TypeError"):
            remote.call(list_running, no_such_argument=1)
        for harm in ("pkill -KILL -f 'agent-[0-9a-f]+ serve$'", "pkill -f '^sshd: ubuntu'"):
            assert remote.call(list_running) == []
            host.sh(harm)
        assert remote.call(list_running) == []


def test_a_cancelled_call_ends_on_the_host_too(host, remote):
    command = {"argv": ["sleep", "900"], "env": {}, "path": [], "then": None, "ask_guard": False}
    number = remote.call(start_job, {"token": "a", **command})
    with remote.reusing_processes():
        remote.cancel.set()
        with pytest.raises(Cancelled):
            remote.call(follow_job, number=number, offset=0)
        until(lambda: not agents(host), "it has ended")
        remote.cancel.clear()
        assert remote.call(list_running) == [f"run-{number}"]
