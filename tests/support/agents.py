"""The real agent: here, under the oldest Python that a host may have, or on a booted host."""

from contextlib import closing, contextmanager

from llamalift.remote.agent import Agent
from llamalift.remote.host import LocalHost
from llamalift.remote.host_keys import HostKeys
from llamalift.remote.ssh import SshHost
from llamalift.remote.ssh_config import Hop
from tests.support import assets


def new_agent():
    host = LocalHost()
    host.python = str(assets.oldest_host_python())
    agent = Agent(host, "test")
    agent.install()
    return agent


@contextmanager
def agent_over_ssh(host, user):
    """Yield an installed agent on a booted host that the user's key opens."""
    hops = (Hop(host.address, 22, "ubuntu", "host"),)
    key = (user.home / ".ssh/id_ed25519").read_text()
    keys = HostKeys(user.home / "known_hosts", accept_changed=False)
    with closing(SshHost(hops, keys, 60, key)) as ssh:
        agent = Agent(ssh, "test", reconnect_seconds=120)
        agent.install()
        yield agent
