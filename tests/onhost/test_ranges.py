"""Downloads that are large enough for several connections."""

import errno
import hashlib
import itertools
import os
import random
import threading

import pytest

from llamalift.onhost.download import ranges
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


def fetch(web, tmp_path, stall=60, url=None, token=None, report=lambda done: None, **options):
    file = CheckedFile(tmp_path / "m.gguf", len(CONTENT), hashlib.sha256(CONTENT).hexdigest())
    source = WebFile(url or f"{web.url}/m/served.gguf", file.path.name, stall, token)
    download_file(source, file, report, **options)
    assert file.path.read_bytes() == CONTENT
    assert {path.name for path in tmp_path.glob("m.gguf*")} == {"m.gguf", "m.gguf.verified"}
    return [seen.headers.get("Range") for seen in web.seen]


def starts(asked):
    return sorted(int(each[6:].partition("-")[0]) for each in asked)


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
    asked = [seen.headers.get("Range") for seen in hub.cdn.seen]
    assert len(set(asked)) == len(asked) > 16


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


@pytest.mark.parametrize("code", [errno.EIO, errno.EDQUOT], ids=errno.errorcode.get)
def test_a_write_that_one_sync_reports_as_lost_fails_the_download(web, tmp_path, monkeypatch, code):
    sync, failed = os.fsync, threading.Event()

    def fail_once(descriptor):
        if threading.current_thread() is threading.main_thread() or failed.is_set():
            return sync(descriptor)
        failed.set()
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", fail_once)
    web.faults = [{"gate": lambda offset: failed.wait(60)}]
    with pytest.raises((OSError, HostError), match=r"Input/output error|No space left"):
        fetch(web, tmp_path)
    assert not (tmp_path / "m.gguf").exists()


def test_the_disk_is_kept_busy_without_waiting_for_the_clock(web, tmp_path, monkeypatch):
    sync, synced = os.fsync, threading.Event()

    def note(descriptor):
        sync(descriptor)
        if threading.current_thread() is not threading.main_thread():
            synced.set()

    monkeypatch.setattr(os, "fsync", note)
    monkeypatch.setattr(ranges, "_SYNC_SECONDS", 3600)
    web.faults = [{"gate": lambda offset: offset < 20 << 20 or synced.wait(30)}] * 99
    fetch(web, tmp_path)
    assert synced.is_set()


def test_a_download_that_yields_the_link_leaves_no_gap_behind(web, tmp_path, monkeypatch):
    """Eight ranges are open when the link is wanted. They end before the last one does."""
    wanted, yielded, written = threading.Event(), threading.Event(), []
    write = os.pwrite

    def allow_connections():
        if len(web.seen) >= 8:
            wanted.set()
        return 1 if wanted.is_set() else 8

    def note(descriptor, data, offset):
        written.append(offset)
        return write(descriptor, data, offset)

    def report(done):
        if wanted.is_set():
            yielded.set()

    monkeypatch.setattr(os, "pwrite", note)
    web.faults = [{"gate": lambda offset: yielded.wait(60)}] * 8
    asked = starts(fetch(web, tmp_path, report=report, allow_connections=allow_connections))
    # A range's first block is read before it waits for its turn.
    later_blocks = [offset for offset in written if offset not in asked]
    assert later_blocks[-1] > asked[8]


def test_fetching_that_outruns_the_hashing_keeps_one_connection(web, tmp_path, monkeypatch):
    file = CheckedFile(tmp_path / "m.gguf", len(CONTENT), hashlib.sha256(CONTENT).hexdigest())
    download = ranges.RangeDownload(WebFile(f"{web.url}/m/served.gguf", "m.gguf", 60), file)
    allowed = []

    def hash_late(done):
        allowed.append(download._allowed)
        with download._changed:
            download._changed.wait_for(lambda: download._whole() == len(CONTENT), 60)

    monkeypatch.setattr(ranges, "_LONGEST", 1 << 20)
    download.run(hash_late, lambda: 8)
    assert [count for count, _ in itertools.groupby(allowed)] == [8, 1, 8]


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


def test_one_burst_does_not_end_a_models_yielding():
    total, now = [0], [0]
    share = BandwidthShare(lambda: True, lambda: total[0], lambda: now[0])
    for received in [100, 150, *[100] * 20]:
        now[0] += 1
        total[0] += received
        allowed = share.allow_connections()
    assert allowed == 1
