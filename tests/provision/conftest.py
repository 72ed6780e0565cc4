import pytest

from tests.support.agents import new_agent


@pytest.fixture
def agent():
    agent = new_agent()
    yield agent
    agent.call("keep_disarm")
    agent.call("leave")
