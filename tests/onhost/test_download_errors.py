"""The failures of a download that a step acts on reach it as their own classes."""

import pytest

from llamalift.onhost.download.checked_file import ChecksumMismatch
from llamalift.onhost.download.downloader import download_all
from llamalift.onhost.download.http import HttpRefused
from llamalift.onhost.install.wheels import NoWheel, fetch_wheel
from llamalift.values.progress import ignore
from tests.standins.files import Files


@pytest.fixture
def web(tmp_path):
    (tmp_path / "model").write_text("weights")
    with Files("127.0.0.1", {"files": tmp_path}) as web:
        yield web


def download(agent, web):
    file = {"path": "models/m", "url": f"{web.url}/files/model", "size": 7, "sha256": "0" * 64}
    agent.start(download_all, name="models", report=ignore)([file], stall=30)


def test_other_content_is_a_mismatch(agent, web):
    with pytest.raises(ChecksumMismatch):
        download(agent, web)


def test_a_refusal_comes_with_its_status(agent, web):
    web.faults = [403]
    with pytest.raises(HttpRefused) as caught:
        download(agent, web)
    assert caught.value.status == 403


def test_an_index_that_is_not_there_has_no_wheel(agent, web):
    fetch = agent.start(fetch_wheel, name="wheel", report=ignore)
    with pytest.raises(NoWheel):
        fetch("engines/a", f"{web.url}/files/cu999", "0.3.0", stall=30)
