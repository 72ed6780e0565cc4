"""The tables of flags say what the real programs do."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from llamalift.plan.routes.versions import PINNED_SOURCE, build_in
from llamalift.plan.server.flags import REPLACEMENTS
from llamalift.values.catalog.flags import flag_tables, read_usage
from tests.support import assets

ROOT = Path(__file__).parents[2]
PINNED = flag_tables()[build_in(PINNED_SOURCE.version)]
END = "--end-of-the-test"

pytestmark = pytest.mark.hosts


@pytest.fixture
def run(lab, tmp_path):
    def run(*words):
        argv = [lab.engine / "llama-server", *words]
        done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
        return done.stdout + done.stderr

    return run


@pytest.fixture
def takes(run):
    """An unknown last word ends the program once it has read the others."""
    return lambda *words: f"invalid argument: {END}" in run(*words, END)


def of_kind(*forms):
    return {name: kind.split()[1:] for name, kind in PINNED.items() if kind.split()[0] in forms}


def test_the_pinned_table_has_the_names_and_arities_of_the_programs_help(run):
    arities = {name: kind if kind in ("switch", "two") else "text" for name, kind in PINNED.items()}
    assert read_usage(run("--help")) == arities


def test_the_program_takes_every_choice(takes):
    pairs = [(name, each) for name, all_ in of_kind("choice", "choices").items() for each in all_]
    assert takes(*(word for pair in pairs for word in pair))


def test_the_program_refuses_a_word_wherever_the_table_does(takes):
    checked = of_kind("choice", "choices", "integer", "number", "json")
    assert [name for name in checked if name.startswith("--") and takes(name, "warm")] == []


def test_the_program_takes_every_replacement(takes):
    assert takes(*" ".join(REPLACEMENTS.values()).replace(" N", " 8").split())


def test_only_flags_that_are_gone_have_a_replacement():
    once = {name for table in flag_tables().values() for name in table}
    assert REPLACEMENTS.keys() <= once - PINNED.keys()


def test_the_script_makes_a_table_from_a_program(tmp_path):
    values = ROOT / "src/llamalift/values/catalog"
    made = Path(shutil.copy(values / "flags.json", tmp_path))
    stored = json.loads(made.read_text())
    stored["changes"]["b9222"]["integer"] += " --never-there"
    stored["changes"]["b11312"]["gone"] += " --never-there"
    made.write_text(json.dumps(stored))
    script = [sys.executable, ROOT / "scripts/update-builds", assets.conda_server()]
    assets.run(*script, "--build", "b9222", "--data", tmp_path / "builds.json")
    assert made.read_text() == (values / "flags.json").read_text()
