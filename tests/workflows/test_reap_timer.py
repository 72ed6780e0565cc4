"""The `reap` timer on a Mac."""

import os
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from llamalift.errors import LlamaliftError
from llamalift.project.reap_state import last_success_here, read_timer_variables, timer_script
from llamalift.values.clouds import CLOUDS
from llamalift.workflows.reap import timer
from tests.standins import launchd

pytestmark = pytest.mark.hosts
_PYTHON = f'exec {shlex.quote(sys.executable)} "$@"'


@pytest.fixture
def python_in(cloud, monkeypatch):
    """Makes this a Mac whose Python lies in the given folder of the home."""
    monkeypatch.setenv("PATH", os.environ["PATH"])
    launchd.put_on_path(os.environ)

    def install(folder, body=_PYTHON):
        python = Path.home() / folder / "python"
        python.parent.mkdir()
        python.write_text(f"#!/bin/sh\n{body}\n")
        python.chmod(0o755)
        mac = SimpleNamespace(platform="darwin", executable=str(python), prefix=str(python.parent))
        monkeypatch.setattr(timer, "sys", mac)

    return install


def test_installing_sees_the_first_run_succeed(python_in):
    python_in("code")
    timer.install()
    assert list(launchd.loaded_jobs()) == ["llamalift-reap"]
    assert last_success_here()


def test_a_timer_that_macos_keeps_from_its_python_is_not_installed(python_in):
    python_in("Documents")
    with pytest.raises(LlamaliftError, match=r"(?s)first run failed.*Documents/python.*move it"):
        timer.install()
    assert (launchd.loaded_jobs(), timer_script().exists()) == ({}, False)


def test_a_timer_whose_first_run_never_ends_is_not_installed(python_in, monkeypatch):
    # The script then never reports, as when the job waits at a privacy prompt.
    python_in("code", body="kill $PPID")
    monkeypatch.setattr(timer, "_FIRST_RUN_SECONDS", 0)
    with pytest.raises(LlamaliftError, match="did not end"):
        timer.install()
    assert launchd.loaded_jobs() == {}


def test_a_timer_that_launchd_has_dropped_is_revived(python_in):
    python_in("code")
    timer.install()
    assert timer.revive() is None
    launchd.loaded_jobs()["llamalift-reap"].unlink()
    assert "was started again" in timer.revive()
    assert list(launchd.loaded_jobs()) == ["llamalift-reap"]


def test_the_timer_gets_each_clouds_variables_but_no_others(python_in, monkeypatch):
    python_in("code")
    wanted = {f"{prefix}X" for row in CLOUDS.values() for prefix in row.variables}
    for name in (*wanted, "HF_TOKEN"):
        monkeypatch.setenv(name, "value")
    monkeypatch.setattr(timer, "_require_first_run", lambda *_: None)
    timer.install()
    assert read_timer_variables() & {*wanted, "HF_TOKEN"} == wanted
