"""Both ends of a copy are real. The host's home is this computer's."""

import io
import json
import os
from pathlib import Path

import pytest

from llamalift.errors import Cancelled, LlamaliftError
from llamalift.onhost.work import file_list, file_stream
from llamalift.onhost.work.file_writer import FileWriter
from llamalift.transfer.copying import Copier
from llamalift.values.progress import ignore

ODD = ["a b", "-rf", "$(touch x)", "new\nline", "caf\N{LATIN SMALL LETTER E WITH ACUTE}", "\udcff"]


def snapshot(top):
    return {
        entry["path"]: (entry, entry["kind"] == "file" and (top / entry["path"]).read_bytes())
        for entry in file_list.scan(str(top))
    }


@pytest.fixture
def source(tmp_path):
    top = tmp_path / "source"
    (top / "deep/empty").mkdir(parents=True)
    for name in [*ODD, "deep/run.sh"]:
        (top / name).write_bytes(os.fsencode(name))
    (top / "nothing").touch()
    (top / "deep/run.sh").chmod(0o755)
    (top / "deep/link").symlink_to("../a b")
    return top


def test_a_folder_goes_there_and_back_as_it_is_and_then_only_what_changed(agent, source, tmp_path):
    seen, back = [], tmp_path / "new/back"
    copier = Copier(agent, seen.append)
    assert copier.push(source, "work/it").files == 8
    assert seen[-1].done == seen[-1].total > 0
    assert copier.pull("~/work/it", back).files == 8
    assert snapshot(back) == snapshot(source)

    (source / "a b").write_text("b a")
    (source / "nothing").chmod(0o755)
    (source / "-rf").unlink()
    pushed, pulled = copier.push(source, "work/it"), copier.pull("work/it", back)
    assert (pushed.files, pushed.bytes, pushed.unchanged) == (2, 3, 5)
    assert (pulled.files, pulled.bytes, pulled.unchanged) == (2, 3, 6)
    assert (back / "a b").read_text() == "b a"
    assert (back / "-rf").exists()
    assert not copier.pull("work/other", back).found


def test_names_are_excluded_and_what_is_there_can_be_spared(agent, source):
    (Path.home() / "it").mkdir()
    (Path.home() / "it/a b").write_text("newer")
    Copier(agent, ignore, ["deep/", "n*"]).push(source, "it", overwrite=False)
    assert set(os.listdir(Path.home() / "it")) == set(ODD) - {"new\nline"}
    assert (Path.home() / "it/a b").read_text() == "newer"


def test_a_cut_copy_leaves_the_old_file_and_is_resumed(agent, tmp_path):
    content, target = os.urandom(20 << 20), tmp_path / "here/big"
    (Path.home() / "big").write_bytes(content)
    target.parent.mkdir()
    target.write_text("whole")

    def cut(progress):
        if (progress.done or 0) >= 9 << 20:
            raise Cancelled

    with pytest.raises(Cancelled):
        Copier(agent, cut).pull("big", target)
    assert target.read_text() == "whole"
    assert Copier(agent, ignore).pull("big", target).bytes == 11 << 20
    assert target.read_bytes() == content
    assert os.listdir(target.parent) == ["big"]


@pytest.mark.hosts
def test_links_that_lead_out_are_neither_made_nor_followed(agent, tmp_path):
    outside, target, there = tmp_path / "outside", tmp_path / "here", Path.home() / "it"
    for folder in (outside, target, there / "folder"):
        folder.mkdir(parents=True)
    links = {"whole": outside, "up": "../x", "folder/up": "../../x", "turn": "same/..", "same": "."}
    for name, to in links.items():
        (there / name).symlink_to(to)
    for name in ("file", "folder/file"):
        (there / name).write_text("from the host")
    (outside / "file").write_text("mine")
    (target / "folder").symlink_to(outside)
    (target / "file").symlink_to(outside / "file")

    copied = Copier(agent, ignore).pull("it", target)
    assert copied.skipped == ["folder/up", "turn", "up", "whole"]
    assert sorted(os.listdir(target)) == ["file", "folder", "same"]
    assert (target / "folder/file").read_text() == "from the host"
    assert [(path.name, path.read_text()) for path in outside.iterdir()] == [("file", "mine")]


def packed(*entries):
    file = {"kind": "file", "size": 1, "offset": 0, "time": 0, "mode": 0o4777}
    lines = [json.dumps({**file, **e}) + "\n" + "x+" * ("kind" not in e) for e in entries]
    return io.BytesIO(f"Welcome!\nllamalift files 1\n{''.join(lines)}\n".encode())


@pytest.mark.parametrize("name", ["../out", "{top}/out", "a/../../out", "a//b", ".", "a\0"])
def test_a_name_that_leads_out_is_refused(tmp_path, name):
    with pytest.raises(LlamaliftError, match="leads out"):
        file_stream.unpack(
            packed({"path": name.format(top=tmp_path)}), FileWriter(f"{tmp_path}/here")
        )
    assert not (tmp_path / "out").exists()


def test_a_stream_cannot_write_through_its_own_link_or_set_a_user_id(tmp_path):
    links = [{"path": name, "kind": "link", "to": to} for name, to in [("a", ".."), ("b", "a")]]
    file_stream.unpack(
        packed(*links, {"path": "a/out"}, {"path": "b/out"}), FileWriter(f"{tmp_path}/here")
    )
    assert sorted(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("out")) == [
        "here/a/out",
        "here/b/out",
    ]
    assert (tmp_path / "here/a/out").stat().st_mode & 0o7000 == 0


def test_a_log_may_grow_but_a_file_that_is_rewritten_replaces_nothing(tmp_path):
    source, target = tmp_path / "source", tmp_path / "target"
    for folder in (source, target):
        folder.mkdir()
    for name in ("log", "weights"):
        (source / name).write_bytes(b"1" * (1 << 20))
        os.utime(source / name, (1, 1))
    (target / "weights").write_text("whole")

    def meanwhile(name, count):
        with (source / name).open("ab" if name == "log" else "r+b") as file:
            file.write(b"2")

    wanted = file_list.select_lacking(str(target), file_list.scan(str(source)))
    sent = io.BytesIO(b"".join(file_stream.pack(str(source), wanted, meanwhile)))
    assert list(file_stream.unpack(sent, FileWriter(str(target)))) == ["weights"]
    assert (target / "log").read_bytes() == b"1" * (1 << 20)
    assert (target / "weights").read_text() == "whole"
    assert len(os.listdir(target)) == 2


@pytest.mark.parametrize("content", ["", "new", "longer than before"])
def test_a_small_file_that_changed_after_the_listing_arrives_as_it_is_now(tmp_path, content):
    source, copy = tmp_path / "notes", tmp_path / "copy"
    source.write_text("old")
    os.utime(source, (1, 1))
    wanted = file_list.select_lacking(str(copy), file_list.scan(str(source)))
    source.write_text(content)
    sent = io.BytesIO(b"".join(file_stream.pack(str(source), wanted)))
    assert file_stream.unpack(sent, FileWriter(str(copy))) == {}
    assert copy.read_text() == content


def test_a_checkpoint_that_is_being_written_anew_replaces_nothing(tmp_path, monkeypatch):
    source, copy = tmp_path / "last.pt", tmp_path / "copy.pt"
    source.write_text("ne")
    copy.write_text("whole")

    def meanwhile(seconds):
        source.write_text("new")
        os.utime(source, (1, 1))

    monkeypatch.setattr("time.sleep", meanwhile)
    packed = b"".join(
        file_stream.pack(
            str(source), file_list.select_lacking(str(copy), file_list.scan(str(source)))
        )
    )
    assert file_stream.unpack(io.BytesIO(packed), FileWriter(str(copy))) == {
        "": "it changed while it was read"
    }
    assert copy.read_text() == "whole"


def test_a_kept_copy_sets_a_newer_file_aside_and_goes_past_a_closed_folder(tmp_path, monkeypatch):
    source, copy = tmp_path / "results", tmp_path / "kept"
    for folder in (source / "closed", source / "lost+found", copy):
        folder.mkdir(parents=True)
    (source / "scores").write_text("older")
    os.utime(source / "scores", (1, 1))
    (copy / "scores").write_text("newer")
    monkeypatch.setattr("os.access", lambda path, mode: False)
    packed = b"".join(
        file_stream.pack(
            str(source), file_list.select_lacking(str(copy), file_list.scan(str(source)))
        )
    )
    problems = file_stream.unpack(io.BytesIO(packed), FileWriter(str(copy), durable=True))
    assert problems == {"closed": "Permission denied"}
    assert [path.read_text() for path in sorted(copy.iterdir())] == ["older", "newer"]


@pytest.mark.hosts
def test_a_file_never_takes_the_place_of_a_folder_nor_the_reverse(agent, source, tmp_path):
    (Path.home() / "it/a b/mine").mkdir(parents=True)
    (source / "big").write_bytes(bytes(8 << 20))
    with pytest.raises(LlamaliftError, match="a b is a folder"):
        Copier(agent, ignore).push(source, "it")
    with pytest.raises(LlamaliftError, match="a b is a file"):
        Copier(agent, ignore).pull("it", source)
    assert (Path.home() / "it/a b/mine").is_dir()
    assert (source / "a b").read_text() == "a b"
