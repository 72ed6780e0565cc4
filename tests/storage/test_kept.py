"""Kept folders in a bucket: the host's code, with nothing but what this computer signs."""

import base64
import json
import os
from pathlib import Path

import pytest

from llamalift.errors import LlamaliftError
from llamalift.onhost.work import keep_bucket
from llamalift.onhost.work.file_writer import UnreadableFile
from llamalift.plan.work import KeepPlan
from llamalift.storage import kept
from llamalift.transfer import kept_folders
from llamalift.values.progress import ignore
from tests.standins.s3 import SECRET, names


@pytest.fixture
def wanted(s3, tmp_path, monkeypatch):
    monkeypatch.setattr(keep_bucket, "PIECE_BYTES", 1000)
    (Path.home() / "results/empty").mkdir(parents=True)
    here = str(tmp_path / "kept")
    return KeepPlan(folders=("results", "none"), name="dev", here=here, bucket="s3://team/p")


def save(wanted):
    return keep_bucket.save_folders(
        kept.sign_host_settings(wanted, 30)["shelf"], wanted.folders, lambda *_: 0
    )


def test_files_are_plain_objects_and_come_back_as_they_were(wanted, s3):
    there, here, big = Path.home() / "results", Path(wanted.here, "results"), os.urandom(2500)
    for name, content in {"a b.txt": b"one", "${filename}": b"", "big": big}.items():
        (there / name).write_bytes(content)
    (there / "big").chmod(0o750)
    (there / "last").symlink_to("big")
    (there / "out").symlink_to("/etc")
    counts = {"files": 3, "bytes": 2503, "unchanged": 0}
    assert save(wanted) == {**counts, "missing": ["none"], "skipped": ["out"]}
    stored = s3.get_object(Bucket="team", Key="p/kept/dev/files/results/a b.txt")
    assert stored["Body"].read() == b"one"

    (there / "a b.txt").write_text("two")
    assert save(wanted)["files"] == 1
    assert kept_folders.fetch(wanted, ignore).copied.files == 3
    assert sorted(os.listdir(here)) == ["${filename}", "a b.txt", "big", "empty", "last"]
    assert ((here / "last").read_bytes(), (here / "a b.txt").read_text()) == (big, "two")
    assert (here / "big").stat().st_mode & 0o777 == 0o750
    assert kept_folders.fetch(wanted, ignore).copied.files == 0


def test_a_cut_copy_of_a_file_in_pieces_leaves_the_whole_one(wanted, s3, monkeypatch):
    big, first, read = Path.home() / "results/big", os.urandom(2500), keep_bucket.read_file
    big.write_bytes(first)
    save(wanted)
    big.write_bytes(os.urandom(2600))

    def shrinking(file, entry, start, count):
        if start:
            os.truncate(big, 1500)
        return read(file, entry, start, count)

    monkeypatch.setattr(keep_bucket, "read_file", shrinking)
    with pytest.raises(UnreadableFile, match="results/big"):
        save(wanted)
    assert "p/kept/dev/pieces/results/big/b-0" in names(s3)
    kept_folders.fetch(wanted, ignore)
    assert Path(wanted.here, "results/big").read_bytes() == first


def write_at(path, content, seconds):
    path.write_bytes(content)
    os.utime(path, (seconds, seconds))


@pytest.mark.parametrize(
    ("old", "aside"), [(b"stale", ["a"]), (b"s" * 1500, ["a.0", "a.1"])], ids=["whole", "pieces"]
)
def test_an_older_file_is_set_aside_and_the_newer_one_stays(wanted, s3, old, aside):
    write_at(file := Path.home() / "results/a", b"new", 2000)
    save(wanted)
    write_at(file, old, 1000)
    assert save(wanted)["older"] == ["results/a"]
    kept_folders.fetch(wanted, ignore)
    assert Path(wanted.here, "results/a").read_bytes() == b"new"
    keys = [f"p/kept/dev/older/1000000000/results/{name}" for name in aside]
    assert b"".join(s3.get_object(Bucket="team", Key=key)["Body"].read() for key in keys) == old
    again = save(wanted)
    assert (again["files"], again["older"]) == (0, ["results/a"])


def test_an_older_link_does_not_replace_a_newer_one(wanted):
    link = Path.home() / "results/last"
    for target, seconds in (("ninth", 2000), ("first", 1000)):
        link.unlink(missing_ok=True)
        link.symlink_to(target)
        os.utime(link, (seconds, seconds), follow_symlinks=False)
        save(wanted)
    kept_folders.fetch(wanted, ignore)
    assert os.readlink(Path(wanted.here, "results/last")) == "ninth"


def test_a_slow_copy_does_not_undo_what_another_machine_kept_meanwhile(wanted):
    there = Path.home() / "results"
    write_at(there / "a", b"old", 1000)
    save(wanted)
    write_at(there / "b", b"slow", 1000)

    def the_other_machine(*_):
        write_at(there / "a", b"the newer", 2000)
        save(wanted)

    keep_bucket.save_folders(
        kept.sign_host_settings(wanted, 30)["shelf"], wanted.folders, the_other_machine
    )
    assert kept.read_manifest(wanted)["results"]["a"]["size"] == len(b"the newer")


def test_the_host_gets_no_credentials_and_only_its_own_prefix(wanted):
    settings = kept.sign_host_settings(wanted, 30)
    assert SECRET not in json.dumps(settings)
    policy = json.loads(base64.b64decode(settings["shelf"]["fields"]["policy"]))
    assert ["starts-with", "$key", "p/kept/dev/"] in policy["conditions"]


@pytest.mark.parametrize(
    ("manifest", "words"), [("<html>", "damaged"), ('{"format": 2}', "newer llamalift")]
)
def test_a_manifest_that_cannot_be_read_is_not_written_over(wanted, s3, manifest, words):
    where = {"Bucket": "team", "Key": "p/kept/dev/manifest.json"}
    s3.put_object(**where, Body=manifest)
    with pytest.raises(LlamaliftError, match=words):
        save(wanted)
    assert s3.get_object(**where)["Body"].read().decode() == manifest
