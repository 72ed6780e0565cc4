"""Kept folders in a bucket: the host's code, with nothing but what this computer signs."""

import base64
import json
import os
from pathlib import Path

import pytest

from llamalift.errors import LlamaliftError
from llamalift.onhost import shelf
from llamalift.onhost.placing import Spoiled
from llamalift.plan.work import Keeping
from llamalift.project import keeping
from llamalift.storage import kept
from llamalift.values.progress import ignore
from tests.standins.s3 import SECRET, names


@pytest.fixture
def wanted(s3, tmp_path, monkeypatch):
    monkeypatch.setattr(shelf, "PIECE_BYTES", 1000)
    (Path.home() / "results/empty").mkdir(parents=True)
    here = str(tmp_path / "kept")
    return Keeping(folders=("results", "none"), name="dev", here=here, bucket="s3://team/p")


def save(wanted):
    return shelf.Shelf(**kept.host_settings(wanted, 30)["shelf"]).save(wanted.folders, lambda *_: 0)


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
    assert keeping.fetch(wanted, ignore).copied.files == 3
    assert sorted(os.listdir(here)) == ["${filename}", "a b.txt", "big", "empty", "last"]
    assert ((here / "last").read_bytes(), (here / "a b.txt").read_text()) == (big, "two")
    assert (here / "big").stat().st_mode & 0o777 == 0o750
    assert keeping.fetch(wanted, ignore).copied.files == 0


def test_a_cut_copy_of_a_file_in_pieces_leaves_the_whole_one(wanted, s3, monkeypatch):
    big, first, read = Path.home() / "results/big", os.urandom(2500), shelf.read_file
    big.write_bytes(first)
    save(wanted)
    big.write_bytes(os.urandom(2600))

    def shrinking(file, entry, start, count):
        if start:
            os.truncate(big, 1500)
        return read(file, entry, start, count)

    monkeypatch.setattr(shelf, "read_file", shrinking)
    with pytest.raises(Spoiled, match="results/big"):
        save(wanted)
    assert "p/kept/dev/pieces/results/big/b-0" in names(s3)
    keeping.fetch(wanted, ignore)
    assert Path(wanted.here, "results/big").read_bytes() == first


def test_the_host_gets_no_credentials_and_only_its_own_prefix(wanted):
    settings = kept.host_settings(wanted, 30)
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
