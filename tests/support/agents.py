"""The real agent, on this computer, under the oldest Python that a host may have."""

from llamalift.remote.agent import Agent
from llamalift.remote.host import LocalHost
from tests.support import assets


def new_agent():
    host = LocalHost()
    host.python = str(assets.oldest_host_python())
    agent = Agent(host, "test")
    agent.install()
    return agent
