"""One checked file to a real agent, back from it, and from there to a bucket."""

import hashlib
from pathlib import Path

import pytest

from llamalift.errors import LlamaliftError
from llamalift.storage.bucket import Item
from llamalift.transfer.single_file import FileCopier
from llamalift.values.progress import ignore

CONTENT = b"a build"
FILE = {"path": "build.tar", "size": len(CONTENT), "sha256": hashlib.sha256(CONTENT).hexdigest()}


def test_an_upload_goes_on_from_what_the_host_has(agent, tmp_path):
    Path(agent.root, "build.tar.part").write_bytes(CONTENT[:3])
    (tmp_path / "here").write_bytes(b"???" + CONTENT[3:])
    FileCopier(agent, ignore).copy_to_host(FILE, tmp_path / "here")
    assert Path(agent.root, "build.tar").read_bytes() == CONTENT


def test_a_file_comes_from_the_host(agent, tmp_path):
    Path(agent.root, "build.tar").write_bytes(CONTENT)
    FileCopier(agent, ignore).copy_from_host(FILE, tmp_path / "cache/here")
    assert (tmp_path / "cache/here").read_bytes() == CONTENT


def test_a_damaged_file_from_the_host_leaves_nothing(agent, tmp_path):
    Path(agent.root, "build.tar").write_bytes(CONTENT[::-1])
    with pytest.raises(LlamaliftError, match="was damaged"):
        FileCopier(agent, ignore).copy_from_host(FILE, tmp_path / "cache/here")
    assert not list((tmp_path / "cache").iterdir())


def test_the_host_uploads_a_file_to_the_bucket(agent, s3):
    Path(agent.root, "build.tar").write_bytes(CONTENT)
    item = Item("s3://team/build.tar")
    FileCopier(agent, ignore).copy_to_bucket(FILE, item, operation="save", stall=30)
    assert item.read(0, len(CONTENT)) == CONTENT
