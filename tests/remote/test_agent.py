"""The real zipapp, under the Python of a stock Mac with nothing installed."""

import threading
from pathlib import Path

import pytest

from llamalift.errors import Cancelled
from llamalift.onhost.runtime.wire import HostError
from llamalift.provision.facts import read_facts
from llamalift.remote.agent import Agent
from llamalift.remote.host import LocalHost
from llamalift.values.progress import ignore
from tests.standins.files import Files
from tests.support import assets
from tests.support.agents import new_agent


@pytest.fixture
def file(user):
    return {
        "path": "m/m.gguf",
        "size": user.model.stat().st_size,
        "sha256": assets.sha256(user.model),
    }


def test_it_reads_the_facts():
    facts = read_facts(new_agent())
    assert facts.cores >= 1
    assert facts.ram_mib > 100


def test_an_agent_that_was_partly_purged_is_installed_anew(agent):
    Path(agent.program, "llamalift/onhost/system/facts.py").unlink()
    agent.install()
    assert agent.call("busy") == []


def test_looking_creates_nothing():
    assert not Agent(LocalHost(), "test").install(create=False)
    assert [path.name for path in Path.home().iterdir()] == ["my tmp"]


def test_a_job_outlives_its_caller_and_the_next_one_joins_it(user, file):
    release = threading.Event()
    with Files("127.0.0.1", {"m": user.project}) as web:
        web.faults = [{"gate": lambda offset: offset and release.wait()}]
        request = {"files": [{**file, "url": f"{web.url}/m/tiny.gguf"}], "stall": 300}
        first = new_agent()
        with pytest.raises(Cancelled):
            first.job("models", "download", lambda _: first.cancel.set(), **request)
        second = new_agent()
        assert second.call("busy") == ["models"]
        second.job("models", "download", lambda _: release.set(), **request)
    assert len(web.seen) == 1
    assert second.call("files", files=[file])["missing"] == {}


def test_a_cut_upload_resumes(user, file):
    agent, content = new_agent(), user.model.read_bytes()
    with pytest.raises(HostError, match="resumes"):
        agent.send("receive", {"file": file, "offset": 0}, payload=[content[:1234]])
    assert agent.call("files", files=[file])["missing"] == {"m/m.gguf": 1234}
    agent.send("receive", {"file": file, "offset": 1234}, payload=[content[1234:]])
    assert Path(agent.root, "m/m.gguf").read_bytes() == content


def test_a_failed_job_brings_its_log(tmp_path):
    source = {"repository": str(tmp_path / "none.git"), "commit": "0" * 40, "stall": 5}
    with pytest.raises(HostError, match="git failed") as caught:
        new_agent().job("source", "fetch_source", ignore, **source)
    assert "does not appear to be a git repository" in caught.value.log
