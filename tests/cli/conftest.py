import pytest

from llamalift.project.project import Project
from tests.support.renting import hurry


@pytest.fixture
def project(doorways, user, monkeypatch):
    """The user's project, for a test that rents below Pulumi and then runs a command."""
    hurry(monkeypatch.setattr)
    for name in ("XDG_STATE_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, user.env[name])
    return Project(user.project)
