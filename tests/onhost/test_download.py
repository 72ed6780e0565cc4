import hashlib
import random
import threading

import pytest

from llamalift.onhost.download.checked_file import CheckedFile, ChecksumMismatch
from llamalift.onhost.download.downloader import download_file
from llamalift.onhost.download.http import HttpRefused, WebFile
from tests.standins.files import Files
from tests.standins.hub import TOKEN

CONTENT = random.Random(0).randbytes(300_000)


@pytest.fixture
def web(tmp_path):
    (tmp_path / "served.gguf").write_bytes(CONTENT)
    with Files("127.0.0.1", {"m": tmp_path}) as web:
        yield web


@pytest.fixture
def file(tmp_path):
    return CheckedFile(tmp_path / "m.gguf", len(CONTENT), hashlib.sha256(CONTENT).hexdigest())


def fetch(web, file, stall=30):
    download_file(
        WebFile(f"{web.url}/m/served.gguf", "m.gguf", stall, None), file, lambda done: None
    )
    assert file.path.read_bytes() == CONTENT
    return [seen.headers.get("Range") for seen in web.seen]


def test_a_cut_download_resumes(web, file):
    web.faults = [{"cut_after": 1000}, 429, {"cut_after": 2000}]
    assert fetch(web, file) == [None, "bytes=1000-", "bytes=1000-", "bytes=3000-"]


@pytest.mark.hosts
def test_a_stalled_download_resumes(web, file):
    release = threading.Event()
    web.faults = [{"gate": lambda offset: offset and release.wait()}]
    try:
        assert fetch(web, file, stall=5)[-1] == "bytes=65536-"
    finally:
        release.set()


def test_a_server_that_ignores_ranges_means_starting_over(web, file):
    file.part.write_bytes(CONTENT[:5000])
    web.faults = [{"ranges": False}]
    assert fetch(web, file) == ["bytes=5000-"]


@pytest.mark.parametrize("page", [b"\n<!DOCTYPE html>Log in", b'{"error": "blocked"}', b""])
def test_a_page_in_place_of_the_rest_does_not_cost_the_part(web, file, page):
    file.part.write_bytes(CONTENT[:5000])
    web.faults = [page]
    assert fetch(web, file) == ["bytes=5000-", "bytes=5000-"]


def test_an_answer_of_another_size_does_not_cost_the_part(web, file):
    file.part.write_bytes(CONTENT[:5000])
    web.faults = [b"Blocked by policy"]
    with pytest.raises(ChecksumMismatch, match="What had arrived is kept"):
        fetch(web, file)
    assert file.received() == 5000


def test_a_cut_download_with_no_length_resumes(web, file):
    web.faults = [{"cut_after": 1000, "length": False}, {"length": False}]
    assert fetch(web, file) == [None, "bytes=1000-"]


def test_a_bad_leftover_is_not_trusted(web, file):
    file.part.write_bytes(b"x" * 5000)
    assert fetch(web, file) == ["bytes=5000-", None]


def test_a_whole_file_is_not_fetched_again_but_a_changed_one_is(web, file):
    assert fetch(web, file) == fetch(web, file) == [None]
    file.path.write_bytes(b"x")
    assert fetch(web, CheckedFile(file.path, file.size, file.sha256)) == [None, None]


@pytest.mark.parametrize(
    "served", [CONTENT[::-1], CONTENT[:-1], CONTENT + b"x", b"<html>"], ids=len
)
def test_the_wrong_bytes_never_get_the_name(web, file, tmp_path, served):
    (tmp_path / "served.gguf").write_bytes(served)
    with pytest.raises(ChecksumMismatch, match="not the expected file"):
        fetch(web, file)
    assert not list(tmp_path.glob("m.gguf*"))


def test_an_error_does_not_show_the_signature(web, file):
    with pytest.raises(HttpRefused, match="HTTP 404") as caught:
        download_file(WebFile(f"{web.url}/m/none?signature=hush", "m.gguf", 5, None), file, print)
    assert "hush" not in str(caught.value)


def test_the_token_goes_to_the_hub_alone_and_each_try_is_signed_anew(hub, web, file, tmp_path):
    commit = hub.publish("a/new", {"m.gguf": tmp_path / "served.gguf"}, gated=True)
    hub.renamed["a/old"] = "a/new"
    hub.cdn.uses = 1
    hub.cdn.faults = [{"cut_after": 70000}]
    download_file(
        WebFile(f"{hub.url}/a/old/resolve/{commit}/m.gguf", "m.gguf", 30, TOKEN),
        file,
        lambda done: None,
    )
    assert file.path.read_bytes() == CONTENT
    assert hub.cdn.downloads() == ["bytes=0-", "bytes=70000-"]
    assert not [seen for seen in hub.cdn.seen if "Authorization" in seen.headers]
