"""The process that is the program and the plugin of `up`'s run of Pulumi."""

import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from llamalift.errors import LlamaliftError
from llamalift.infra.sidecar.process import Sidecar
from llamalift.project.project import Project
from tests.standins.cloud import Cut, Refusal
from tests.support.lab.lab import ENGINE
from tests.support.processes import family
from tests.support.user import NOWHERE

NO_MONEY = Refusal(402, "insufficient_balance", "balance too low")


@pytest.fixture
def stack(user, cloud):
    sections = {"machine": {"cloud": "quantacloud", "max_price": 0.5}, "engine": {"path": ENGINE}}
    user.write_stack("dev", {**sections, "models": [{"source": "./tiny.gguf", "context": 512}]})


def test_it_loads_no_planner():
    script = "import sys, llamalift.infra.sidecar.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not set(loaded) & {"llamalift.planner.planning", "llamalift.models.resolve", "paramiko"}


def test_one_that_has_died_is_reported(user):
    with closing(Sidecar(Project(user.project))) as sidecar:
        sidecar._process.kill()
        sidecar._process.wait()
        with pytest.raises(LlamaliftError, match="has ended before its time"):
            sidecar.send("{}")


@pytest.mark.hosts
def test_one_that_is_handed_nothing_ends_with_up(user):
    with closing(Sidecar(Project(user.project))) as sidecar:
        sidecar._process.stdin.close()
        assert sidecar._process.wait(60) == 0


@pytest.mark.hosts
def test_a_first_up_asks_nothing_twice_before_its_launch(user, cloud, stack):
    cloud.faults[cloud.LAUNCH] = [NO_MONEY]
    said = user.run("up", "-s", "dev", "--yes", env={"LLAMALIFT_DEBUG": "1"}).text
    assert re.findall(r"running pulumi (\w+)", said) == ["stack", "up"]
    assert (cloud.calls.count("GET /offers"), cloud.calls.count(cloud.LAUNCH)) == (1, 1)


@pytest.mark.hosts
def test_it_reaches_pulumi_past_a_proxy(user, cloud, stack):
    cloud.faults[cloud.LAUNCH] = [NO_MONEY]
    proxied = {"https_proxy": NOWHERE, "no_proxy": None, "NO_PROXY": None}
    user.run("up", "-s", "dev", "--yes", env=proxied).fails(1, "Add credit")


@pytest.mark.exhaustive
def test_a_program_that_pulumi_starts_reaches_it_past_a_proxy(user, cloud, stack):
    proxied = {"https_proxy": NOWHERE, "no_proxy": None, "NO_PROXY": None}
    preview = user.shell("pulumi preview -s dev", env=proxied).ok()
    assert "to create" in preview.stdout


@pytest.mark.exhaustive
def test_pulumi_starts_no_process_for_the_standard_program(user, cloud, stack):
    children = {}

    def look():
        for pid in family(up.pid)[1:]:
            children[Path(f"/proc/{pid}/comm").read_text().strip()] = family(pid)[1:]

    cloud.faults["GET /users/me/ssh-keys"] = [Cut(look, after=False)]
    cloud.faults[cloud.LAUNCH] = [NO_MONEY]
    with user.start("up", "-s", "dev", "--yes") as up:
        up.communicate()
    assert children["pulumi"] == []
