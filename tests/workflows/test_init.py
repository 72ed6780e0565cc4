"""`init`."""

import pytest

from llamalift.errors import BadInput
from llamalift.project import records
from llamalift.project.project import Project
from llamalift.values.machine import Machine
from llamalift.workflows.setup.init import init_project


def test_a_project_that_exists_gets_only_its_backend(tmp_path):
    init_project(tmp_path / "p", None)
    (tmp_path / "p/stacks/dev.yaml").unlink()
    assert init_project(tmp_path / "p", str(tmp_path / "team")).files == ["llamalift.json"]
    assert Project(tmp_path / "p").read_backend() == f"file://{tmp_path}/team"


def test_the_same_backend_again_writes_nothing(tmp_path):
    init_project(tmp_path / "p", str(tmp_path / "team"))
    assert init_project(tmp_path / "p", str(tmp_path / "team")).files == []


def test_the_backend_does_not_change_under_a_running_stack(tmp_path):
    project = init_project(tmp_path / "p", None).project
    records.save(project, Machine(stack="dev", name="llama", label="dev-1", cloud="local", id="a"))
    with pytest.raises(BadInput, match="running stacks: dev"):
        init_project(project.root, str(tmp_path / "team"))
    assert Project(project.root).read_backend() is None
