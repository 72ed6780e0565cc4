"""Pulumi's locks, and recovery after a Pulumi that was killed."""

import json
import os
import pwd
import shutil
import socket
import subprocess

import pytest

from llamalift.infra.driver import locks
from llamalift.infra.driver.backend import own_backend
from llamalift.infra.driver.workspace import Workspace
from llamalift.project.project import Project

USER = pwd.getpwuid(os.getuid()).pw_name


@pytest.mark.parametrize("has_proc", [True, False], ids=["Linux", "no /proc"])
@pytest.mark.parametrize(("name", "dead"), [("pulumi", False), ("editor", True)])
def test_a_holder_is_dead_once_its_number_is_another_programs(
    tmp_path, monkeypatch, has_proc, name, dead
):
    if not has_proc:
        monkeypatch.setattr(locks, "_PROC", tmp_path / "missing")
    (tmp_path / name).symlink_to(shutil.which("sh"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([tmp_path / name, "-c", "echo; read line"], **pipes) as process:
        process.stdout.readline()
        assert locks.Holder(process.pid, socket.gethostname(), USER).is_dead() == dead


@pytest.mark.hosts
def test_a_stack_whose_first_up_was_killed_before_any_write_is_recovered(user, monkeypatch):
    monkeypatch.setenv("PATH", user.env["PATH"])
    workspace = Workspace(project := Project(user.project))
    workspace.create_stacks(["dev"])
    with subprocess.Popen(["true"]) as ended:
        lock = {"pid": ended.pid, "hostname": socket.gethostname(), "username": USER}
    path = own_backend(project) / ".pulumi/locks/organization/llamalift/dev/a.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(lock))

    workspace.recover("dev")
    assert locks.read_holders(project, "dev") == []
    assert not workspace.deployment("dev").get("resources")


@pytest.mark.hosts
@pytest.mark.parametrize("name", ["a.json.18f2c.tmp", "a.json"])
def test_a_half_written_lock_holds_nothing(user, monkeypatch, name):
    monkeypatch.setenv("PATH", user.env["PATH"])
    project = Project(user.project)
    path = own_backend(project) / ".pulumi/locks/organization/llamalift/dev" / name
    path.parent.mkdir(parents=True)
    path.touch()
    os.utime(path, (0, 0))
    assert (locks.is_busy(project, "dev"), path.exists()) == (False, False)
