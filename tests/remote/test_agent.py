"""The real zipapp, under the Python of a stock Mac with nothing installed."""

import logging
import threading
from pathlib import Path

import pytest

from llamalift import debug
from llamalift.errors import Cancelled
from llamalift.onhost import remove
from llamalift.onhost.download.checked_file import ChecksumMismatch, receive_file, survey_files
from llamalift.onhost.download.downloader import download_all
from llamalift.onhost.download.http import HttpRefused
from llamalift.onhost.install.build import fetch_source
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.server.settings import read_key
from llamalift.onhost.system.facts import find_missing_programs
from llamalift.onhost.system.operations import list_running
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
    assert agent.call(list_running) == []


def test_an_agent_that_was_partly_purged_is_not_found(agent):
    assert Agent(agent.host, agent.label).find()
    Path(agent.program, "llamalift/onhost/system/facts.py").unlink()
    assert not Agent(agent.host, agent.label).find()


def test_looking_creates_nothing():
    assert not Agent(LocalHost(), "test").install(create=False)
    assert [path.name for path in Path.home().iterdir()] == ["my tmp"]


def test_an_operation_outlives_its_caller_and_the_next_one_joins_it(user, file):
    release = threading.Event()
    with Files("127.0.0.1", {"m": user.project}) as web:
        web.faults = [{"gate": lambda offset: offset and release.wait()}]
        request = {"files": [{**file, "url": f"{web.url}/m/tiny.gguf"}], "stall": 300}
        first = new_agent()
        with pytest.raises(Cancelled):
            first.start(download_all, name="models", report=lambda _: first.cancel.set())(**request)
        second = new_agent()
        assert second.call(list_running) == ["models"]
        second.start(download_all, name="models", report=lambda _: release.set())(**request)
    assert len(web.seen) == 1
    assert second.call(survey_files, files=[file])["missing"] == {}


def test_a_cut_upload_resumes(user, file):
    agent, content = new_agent(), user.model.read_bytes()
    with pytest.raises(HostError, match="resumes"):
        agent.call_once(receive_file, payload=[content[:1234]])(file, offset=0)
    assert agent.call(survey_files, files=[file])["missing"] == {"m/m.gguf": 1234}
    agent.call_once(receive_file, payload=[content[1234:]])(file, offset=1234)
    assert Path(agent.root, "m/m.gguf").read_bytes() == content


def test_a_failed_operation_brings_its_log(tmp_path):
    source = {"repository": str(tmp_path / "none.git"), "commit": "0" * 40, "stall": 5}
    with pytest.raises(HostError, match="git failed") as caught:
        new_agent().start(fetch_source, name="source", report=ignore)(**source)
    assert "does not appear to be a git repository" in caught.value.log


def test_arguments_may_be_given_by_position():
    assert new_agent().call(find_missing_programs, ["sh", "no-such"]) == ["no-such"]


def test_a_call_from_memory_needs_no_installed_agent(tmp_path):
    (folder := tmp_path / "stacks/dev").mkdir(parents=True)
    agent = Agent(LocalHost(), "test")
    assert agent.call_from_memory(remove.remove_folder, folder=str(folder))() is None
    assert not folder.exists()
    assert not agent.install(create=False)


def test_a_calls_error_keeps_its_class():
    file = {"path": "a", "size": 1, "sha256": "0" * 64}
    with pytest.raises(ChecksumMismatch):
        new_agent().call_once(receive_file, payload=[b"a"])(file, offset=0)


def test_an_operations_error_keeps_its_class(user, file):
    with Files("127.0.0.1", {"m": user.project}) as web, pytest.raises(HttpRefused) as caught:
        new_agent().start(download_all, name="models", report=ignore)(
            [{**file, "url": f"{web.url}/m/missing.gguf"}], stall=300
        )
    assert caught.value.status == 404


@pytest.fixture
def debug_lines(monkeypatch):
    lines = []
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(handler.format(record))
    logger = logging.getLogger("llamalift")
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", True)
    level = logger.level
    debug.log_to(handler)
    yield lines
    logger.setLevel(level)


def test_the_debug_log_has_each_call_and_what_the_host_swallows(debug_lines):
    assert new_agent().call(read_key) is None
    assert any("calling llamalift.onhost.server.settings:read_key" in x for x in debug_lines)
    assert any("on the host" in x and "FileNotFoundError" in x for x in debug_lines)


def test_an_operations_debug_lines_arrive_and_stay_out_of_its_log(debug_lines, tmp_path):
    source = {"repository": str(tmp_path / "none.git"), "commit": "0" * 40, "stall": 5}
    with pytest.raises(HostError) as caught:
        new_agent().start(fetch_source, name="source", report=ignore)(**source)
    assert any("on the host" in line and "running git" in line for line in debug_lines)
    assert "running git" not in caught.value.log
    assert not any("none.git" in line for line in debug_lines)


def test_every_module_of_the_agent_imports_on_the_oldest_python():
    """A call imports only what it needs, so no other test is sure to meet them all."""
    agent = new_agent()
    files = Path(agent.program).glob("llamalift/**/*.py")
    names = [".".join(each.relative_to(agent.program).with_suffix("").parts) for each in files]
    script = f"import sys; sys.path[:0] = sys.argv[1:]; import {', '.join(names)}"
    assets.run(agent.host.python, "-I", "-c", script, agent.program)
