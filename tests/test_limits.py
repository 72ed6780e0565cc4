"""Input past a limit is refused, and input within one costs time in proportion to its size."""

import os

import pytest

from llamalift.errors import BadInput
from llamalift.models.sources.file_names import MAX_PARTS, named_file, shard_names
from llamalift.onhost.work import file_list
from llamalift.planner.planning import MAX_STACKS
from llamalift.project import lockfile, team
from llamalift.spec.load import parse_spec

STACK = "machine: {cloud: local}\nmodels: a/b\n"


@pytest.mark.parametrize("depth", [lockfile.MAX_DEPTH, 200_000])
def test_a_lock_that_nests_too_deeply(tmp_path, depth):
    (tmp_path / "lock").write_text(f'{{"format": 1, "a": {"[" * depth}{"]" * depth}}}')
    with pytest.raises(BadInput, match="nests deeper"):
        lockfile.read_lock(tmp_path / "lock")


def test_a_lock_that_is_too_large(tmp_path):
    (tmp_path / "lock").touch()
    os.truncate(tmp_path / "lock", lockfile.MAX_BYTES + 1)
    with pytest.raises(BadInput, match="16 MiB"):
        lockfile.read_lock(tmp_path / "lock")


def test_a_backends_file_that_is_too_large(tmp_path):
    (tmp_path / team.FILE).write_text(" " * (2 << 20))
    with pytest.raises(BadInput, match="1 MiB"):
        team.backend_of(tmp_path)


def test_too_many_stacks_stop_a_plan_and_not_down(user):
    for number in range(MAX_STACKS):
        (user.project / f"stacks/s{number}.yaml").write_text(STACK)
    user.run("plan", "-s", "s1").fails(2, "more than 1,000 stack files")
    user.run("down", "-s", "s1", "--yes").ok()


def test_too_many_files_to_push(tmp_path, monkeypatch):
    monkeypatch.setattr(file_list, "MAX_PUSHED", 2)
    (top := tmp_path / "top").mkdir()
    for name in "ab":
        (top / name).touch()
    assert len(file_list.scan_to_push(str(top))) == 3
    (top / "c").touch()
    with pytest.raises(BadInput, match="more than 2 files"):
        file_list.scan_to_push(str(top))


def test_too_many_parts():
    with pytest.raises(BadInput, match="may have 10,000"):
        shard_names("m-00001-of-99999.gguf")


def test_the_most_parts_are_picked():
    parts = [f"m-{n:05}-of-{MAX_PARTS}.gguf" for n in range(1, MAX_PARTS + 1)]
    assert named_file("a/b", parts, parts[0]) == parts


def test_the_longest_run_of_spaces_is_read():
    assert parse_spec(f"{STACK}# a{' ' * 250_000}b", "x") == parse_spec(STACK, "x")


def test_many_kept_folders_are_told_apart():
    folders = ", ".join(f"f{number}" for number in range(25_000))
    with pytest.raises(BadInput, match="f7/a would be kept within f7"):
        parse_spec(f"{STACK}keep: {folders}, f7/a", "x")
