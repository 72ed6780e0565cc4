"""`cache`, on folders laid out as the set-up leaves them."""

import os
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from llamalift.files import locked, write_whole
from llamalift.folders import cache_folder, data_folder, local_cache_folder
from llamalift.infra.driver.install.download import VERSION
from llamalift.onhost.install import cache
from llamalift.provision.local_cache import using_cache

MB = 1_000_000


@pytest.fixture
def run(user, tmp_path, monkeypatch):
    """Runs `cache --json` outside any project, on the folders that the test sees."""
    for name in ("XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, user.env[name])
    return lambda *words: user.run("cache", "--json", *words, cwd=tmp_path)


def fill(path, size=MB):
    write_whole(path, bytes(size))
    return path


def cache_model(name, *, stays_up):
    """Have a stack of that name download a model of that name, and return the file in the cache."""
    root = data_folder() / name
    (root / "jobs").mkdir(parents=True)
    file = {"path": f"models/{name.encode().hex():0>12}/m.gguf", "size": MB, "sha256": ""}
    cache.join_cache(root, str(local_cache_folder()), [{"name": name, "files": [file]}])
    path = fill(root / file["path"]).resolve()
    if not stays_up:
        cache.leave_cache(root, local_cache_folder())
    return path


def names(entries):
    return {entry["name"] for entry in entries}


def test_a_new_users_cache_is_empty(run):
    listed = run().ok()
    assert (listed.json["entries"], listed.json["bytes"]) == ([], 0)
    assert "The cache is empty." in listed.stderr


def test_each_kind_is_listed_with_its_size_and_its_users(run):
    cache_model("used", stays_up=True)
    fill(cache_folder() / "converted/0123456789abcdef/Mine-F16.gguf")
    fill(cache_folder() / "builds/0123456789abcdef.tar.gz")
    write_whole(cache_folder() / "builds/0123456789abcdef.json", '{"built_for": {"commit": "c0"}}')
    fill(cache_folder() / f"pulumi-{VERSION}/bin/pulumi")
    fill(cache_folder().with_name("rattler") / "cache/index")
    listed = run().ok().json
    assert {
        entry["name"]: (entry["kind"], [user["stack"] for user in entry["used_by"]])
        for entry in listed["entries"]
        if entry["bytes"] == MB
    } == {
        "used": ("model", ["used"]),
        "Mine-F16.gguf": ("converted", []),
        "llama.cpp c0": ("build", []),
        f"Pulumi {VERSION}": ("pulumi", []),
        "rattler's index of conda-forge": ("other", []),
    }
    assert listed["bytes"] == sum(entry["bytes"] for entry in listed["entries"])


def test_prune_removes_only_what_no_stack_uses(run):
    used, unused = cache_model("used", stays_up=True), cache_model("unused", stays_up=False)
    pulumi = fill(cache_folder() / f"pulumi-{VERSION}/bin/pulumi")
    fill(cache_folder() / "pulumi-3.0.0/bin/pulumi")
    fill(cache_folder() / "pulumi-2026-backup/state")
    pruned = run("--prune").ok()
    assert names(pruned.json["removed"]) == {"unused", "Pulumi 3.0.0"}
    assert "Freed 2.0 MB" in pruned.stderr
    assert (used.exists(), pulumi.exists(), unused.exists()) == (True, True, False)


def test_prune_leaves_what_is_not_llamalifts(run, tmp_path):
    theirs = [
        fill(tmp_path / "mine/m.gguf"),
        fill(cache_folder() / "notes.txt"),
        fill(local_cache_folder() / "models/mine/m.gguf"),
        fill(cache_folder().with_name("huggingface") / "hub/blob"),
        fill(cache_folder().with_name("rattler") / "cache/index"),
    ]
    cache_model("unused", stays_up=False).with_name("link").symlink_to(tmp_path / "mine")
    (local_cache_folder() / "models/0123456789ab").symlink_to(tmp_path / "mine")
    assert names(run("--prune").ok().json["removed"]) == {"unused"}
    assert all(map(Path.exists, theirs))


def test_a_converted_model_stays_while_a_stack_serves_it_or_it_is_being_made(run):
    served = fill(cache_folder() / "converted/0123456789abcdef/a.gguf")
    root = data_folder() / "local-1"
    for folder in ("jobs", "models/0123456789ab"):
        (root / folder).mkdir(parents=True)
    (root / "models/0123456789ab/a.gguf").symlink_to(served)
    with locked(fill(cache_folder() / "converted/fedcba9876543210/b.gguf").with_name("lock")):
        assert run("--prune").ok().json["removed"] == []


def test_only_models_are_pruned_while_a_stack_is_being_set_up(run):
    cache_model("unused", stays_up=False)
    fill(local_cache_folder() / "engines/0123456789ab/llama")
    on_a_rented_machine = SimpleNamespace(
        agent=SimpleNamespace(host=SimpleNamespace(is_local=False))
    )
    with using_cache(on_a_rented_machine):
        assert [entry["kind"] for entry in run("--prune").ok().json["removed"]] == ["model"]
    assert [entry["kind"] for entry in run("--prune").ok().json["removed"]] == ["engine"]


def test_a_file_that_stays_under_another_name_is_not_counted_as_freed(run):
    package = fill(cache_folder() / "conda/mamba/library")
    os.link(package, cache_model("used", stays_up=True).with_name("library"))
    fill(cache_folder() / "conda/archive", 2 * MB)
    assert run("--prune").ok().json["freed_bytes"] == 2 * MB


def test_a_dry_run_removes_nothing(run):
    unused = cache_model("unused", stays_up=False)
    assert run("--prune", "--dry-run").ok().json["freed_bytes"] == MB
    assert unused.exists()


def test_an_age_spares_what_was_used_since(run):
    cache_model("recent", stays_up=False)
    old = cache_model("old", stays_up=False)
    for path in (old, cache.name_file(old.parent)):
        os.utime(path, (time.time() - 31 * 86400,) * 2)
    assert names(run("--prune", "--older-than", "30d").ok().json["removed"]) == {"old"}


@pytest.mark.parametrize(
    ("words", "said"),
    [(["--dry-run"], "Add --prune"), (["--prune", "--older-than", "30"], "not a length of time")],
)
def test_bad_flags_are_refused(run, words, said):
    run(*words).fails(2, said)
