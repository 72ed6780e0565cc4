"""Downloads that are large enough for several connections."""

import hashlib
import os
import random
import threading

import pytest

from llamalift.onhost.download.bandwidth import BandwidthShare
from llamalift.onhost.download.checked_file import CheckedFile
from llamalift.onhost.download.downloader import download_file
from llamalift.onhost.download.http import WebFile
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.system.operations import Operation
from tests.standins.files import Files
from tests.standins.hub import TOKEN

CONTENT = random.Random(0).randbytes(24 << 20)


@pytest.fixture
def web(tmp_path):
    (tmp_path / "served.gguf").write_bytes(CONTENT)
    with Files("127.0.0.1", {"m": tmp_path}) as web:
        yield web


def fetch(web, tmp_path, stall=60, url=None, token=None, **options):
    file = CheckedFile(tmp_path / "m.gguf", len(CONTENT), hashlib.sha256(CONTENT).hexdigest())
    source = WebFile(url or f"{web.url}/m/served.gguf", file.path.name, stall, token)
    download_file(source, file, lambda done: None, **options)
    assert file.path.read_bytes() == CONTENT
    assert {path.name for path in tmp_path.glob("m.gguf*")} == {"m.gguf", "m.gguf.verified"}
    return [seen.headers.get("Range") for seen in web.seen]


def starts(ranges):
    return sorted(int(each[6:].partition("-")[0]) for each in ranges)


def test_eight_connections_run_at_once(web, tmp_path):
    together, met = threading.Barrier(8), threading.local()

    def gate(offset):
        if not hasattr(met, "others"):
            met.others = together.wait(60)

    web.faults = [{"gate": gate}] * 8
    assert len(fetch(web, tmp_path)) > 8
    assert not together.broken


@pytest.mark.hosts
def test_cuts_stalls_and_refusals_are_outlasted(web, tmp_path):
    release = threading.Event()
    stalls = {"gate": lambda offset: offset % (1 << 19) and release.wait()}
    web.faults = [429, {}, {"cut_after": 70_000}, 429, stalls, 503, 500, {"cut_after": 0}]
    try:
        fetch(web, tmp_path, stall=3)
    finally:
        release.set()


@pytest.mark.parametrize("honoured", [0, 3])
def test_a_server_that_ignores_ranges_sends_it_whole(web, tmp_path, honoured):
    web.faults = [{}] * honoured + [{"ranges": False}] * 99
    assert len(fetch(web, tmp_path)) < 16


def fetch_from_hub(hub, web, tmp_path, **options):
    """Return the Range of each request that the Hub itself got."""
    commit = hub.publish("a/b", {"m.gguf": tmp_path / "served.gguf"}, gated=True)
    fetch(web, tmp_path, url=f"{hub.url}/a/b/resolve/{commit}/m.gguf", token=TOKEN, **options)
    assert not [seen for seen in hub.cdn.seen if "Authorization" in seen.headers]
    return [seen.headers.get("Range") for seen in hub.seen]


def test_all_ranges_share_one_signature_that_is_bound_to_none(hub, web, tmp_path):
    assert fetch_from_hub(hub, web, tmp_path) == ["bytes=0-1572863", None]
    ranges = [seen.headers.get("Range") for seen in hub.cdn.seen]
    assert len(set(ranges)) == len(ranges) > 16


def test_a_signature_that_has_expired_is_replaced(hub, web, tmp_path):
    hub.cdn.uses = 14
    asked = fetch_from_hub(hub, web, tmp_path, allow_connections=lambda: 1)
    assert [each is None for each in asked] == [False, True, False, True]


def test_signatures_that_cannot_be_shared_are_tried_only_once(hub, web, tmp_path):
    hub.cdn.uses = 1
    assert fetch_from_hub(hub, web, tmp_path, allow_connections=lambda: 1).count(None) == 1
    assert len(hub.cdn.seen) == len(hub.seen) + 1


def test_a_killed_download_resumes_from_the_part_without_gaps(web, tmp_path):
    (tmp_path / "m.gguf.part").write_bytes(CONTENT[:5000] + bytes(9 << 20))
    (tmp_path / "m.gguf.whole").write_text('{"bytes": 5000}')
    assert starts(fetch(web, tmp_path))[0] == 5000


def test_a_full_disk_is_named_and_costs_nothing_that_is_whole(web, tmp_path, monkeypatch):
    write = os.pwrite

    def until_full(descriptor, data, offset):
        if offset >= 6 << 20:
            raise OSError(28, "No space left on device")
        return write(descriptor, data, offset)

    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", until_full)
        with pytest.raises(HostError, match=r"No space left.*resumes"):
            fetch(web, tmp_path, allow_connections=lambda: 1)
    kept = (tmp_path / "m.gguf.part").read_bytes()
    assert len(kept) >= 6 << 20
    assert CONTENT.startswith(kept)
    web.seen.clear()
    assert starts(fetch(web, tmp_path))[0] == len(kept)


@pytest.mark.parametrize("served", [CONTENT[::-1], CONTENT[:-1], b"<html>"], ids=len)
def test_the_wrong_bytes_never_get_the_name(web, tmp_path, served):
    (tmp_path / "served.gguf").write_bytes(served)
    with pytest.raises(HostError, match="not the expected file"):
        fetch(web, tmp_path)
    assert not (tmp_path / "m.gguf").exists()


def test_a_job_can_ask_the_others_for_the_link(tmp_path):
    (tmp_path / "jobs").mkdir()
    models, packages = Operation(tmp_path, "models"), Operation(tmp_path, "apt-cuda")
    with packages.fetching() as fetched:
        assert models.link_is_wanted()
        fetched()
        assert not models.link_is_wanted()


@pytest.mark.parametrize(("others", "fewest", "most"), [(100, 1, 1), (0, 3, 7)])
def test_the_model_gives_up_only_the_link_that_others_use(others, fewest, most):
    """On a link of 100, where each of the model's connections gets at most 25."""
    now, total, widths = [0.0], [0], [8]
    share = BandwidthShare(lambda: True, lambda: total[0], lambda: now[0])
    for _ in range(40):
        now[0] += 1
        total[0] += min(100, others + 25 * widths[-1])
        widths.append(share.allow_connections())
    assert (min(widths[-20:]), max(widths[-20:])) == (fewest, most)
