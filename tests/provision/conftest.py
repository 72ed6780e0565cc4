import pytest

from llamalift.provision.agent import Agent
from llamalift.provision.host import LocalHost
from tests.support import assets


@pytest.fixture
def agent():
    """The real one, on this computer, under the oldest Python that a host may have."""
    host = LocalHost()
    host.python = str(assets.oldest_host_python())
    agent = Agent(host, "test")
    agent.install()
    yield agent
    agent.call("keep_disarm")
    agent.call("leave")
