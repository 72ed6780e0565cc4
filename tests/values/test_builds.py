"""The file of builds is what its script makes of llama.cpp's own source."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from llamalift.plan.routes.versions import PINNED_BINDINGS, PINNED_SOURCE, build_in
from llamalift.values.catalog.flags import expand_changes, flag_tables
from tests.support import assets

ROOT = Path(__file__).parents[2]
DATA = ROOT / "src/llamalift/values/catalog/builds.json"

pytestmark = pytest.mark.exhaustive


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "llama.cpp"
    origin = assets.llama_cpp() / "llama.cpp.git"
    assets.run("git", "clone", "--branch", PINNED_SOURCE.version, origin, folder)
    return folder


def update(checkout, data, *words):
    path = checkout.with_name("builds.json")
    path.write_text(json.dumps(data))
    assets.run(sys.executable, ROOT / "scripts/update-builds", checkout, "--data", path, *words)
    return json.loads(path.read_text())


def test_the_script_makes_the_newest_builds_entries(checkout):
    whole, without = json.loads(DATA.read_text()), json.loads(DATA.read_text())
    del without["examined"][PINNED_SOURCE.version], without["cuda13_images"][PINNED_SOURCE.version]
    del without["bindings"][PINNED_BINDINGS]
    without["tensor_types"] = {}
    assert update(checkout, without, "--bindings", PINNED_BINDINGS) == whole


def test_the_script_makes_the_newest_builds_flags(checkout):
    update(checkout, json.loads(DATA.read_text()))
    made = json.loads(checkout.with_name("flags.json").read_text())
    build = build_in(PINNED_SOURCE.version)
    assert expand_changes(made["changes"]) == {build: flag_tables()[build]}


def test_it_notes_releases_and_what_was_seen_published(checkout):
    assets.run("git", "-C", checkout, "tag", "v9.1.0")
    found = update(checkout, json.loads(DATA.read_text()), "--prebuilt", PINNED_SOURCE.version)
    assert (
        found["releases"]["v9.1.0"] == found["published"]["prebuilt"][-1] == PINNED_SOURCE.version
    )


def test_another_folder_is_refused(tmp_path):
    argv = [sys.executable, ROOT / "scripts/update-builds", tmp_path]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert (done.returncode, "not a checkout of llama.cpp" in done.stderr) == (1, True)
