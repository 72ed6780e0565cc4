import pytest

from llamalift.project.project import Project
from llamalift.project.scaffold import write_project
from tests.support.console import ListConsole
from tests.support.gguf.models import write_tiny_model
from tests.support.renting import hurry


@pytest.fixture
def project(tmp_path):
    """A project whose stack `dev` rents from QuantaCloud."""
    root = tmp_path / "project"
    write_project(root)
    write_tiny_model(root / "tiny.gguf")
    (root / "stacks/dev.yaml").write_text("machine: {cloud: quantacloud}\nmodels: ./tiny.gguf\n")
    return Project(root)


@pytest.fixture
def console():
    return ListConsole()


@pytest.fixture
def hurried(monkeypatch):
    hurry(monkeypatch.setattr)
