"""Reading a folder's state without Pulumi, held against Pulumi's own export."""

import json
import shutil

import pytest

from llamalift.infra.driver.backend import PHRASE, URL, own_backend
from llamalift.infra.driver.checkpoint import read_checkpoint
from llamalift.infra.driver.program import read_yaml
from llamalift.infra.driver.workspace import Workspace
from llamalift.infra.properties import plain, secret
from llamalift.infra.state import read_state
from llamalift.project.project import Project
from llamalift.storage.stores import url_of

SECRETS = {"key": "café", "team": {"members": [1, None]}}


def make_state(salt):
    """Return a state that holds `SECRETS` in the clear, as `stack import` takes it."""
    (signature,) = secret(None).keys() - {"value"}
    outputs = {
        name: {signature: secret(None)[signature], "plaintext": json.dumps(value)}
        for name, value in SECRETS.items()
    }
    kind = "pulumi:pulumi:Stack"
    urn = f"urn:pulumi:dev::llamalift::{kind}::llamalift-dev"
    deployment = {
        "secrets_providers": {"type": "passphrase", "state": {"salt": salt}},
        "resources": [{"urn": urn, "type": kind, "custom": False, "outputs": outputs}],
    }
    return {"version": 3, "deployment": deployment}


@pytest.fixture
def project(user, monkeypatch):
    monkeypatch.setenv("PATH", user.env["PATH"])
    return Project(user.project)


@pytest.fixture
def checkpoint(project, tmp_path):
    """The file in which Pulumi has sealed `SECRETS` for the stack dev."""
    workspace = Workspace(project)
    workspace.create_stacks(["dev"])
    salt = read_yaml(project.private / "config/Pulumi.dev.yaml")["encryptionsalt"]
    (tmp_path / "state.json").write_text(json.dumps(make_state(salt)))
    workspace._capture("stack", "import", "-s", "dev", "--file", str(tmp_path / "state.json"))
    path = own_backend(project) / ".pulumi/stacks/llamalift/dev.json"
    assert "members" not in path.read_text()
    return path


@pytest.mark.hosts
def test_it_gives_what_pulumi_exports(project, checkpoint):
    read = read_checkpoint(project, "dev")
    assert plain(read["resources"])[0]["outputs"] == SECRETS
    assert read == Workspace(project).deployment("dev")


@pytest.mark.exhaustive
def test_a_wrong_passphrase_is_left_for_pulumi_to_word(project, checkpoint):
    (project.ensure_state() / "passphrase").write_text("another")
    assert "incorrect passphrase" in read_state(project, "dev").unreadable


@pytest.mark.exhaustive
def test_a_teams_folder_is_read_with_the_users_passphrase(
    project, checkpoint, tmp_path, monkeypatch
):
    shutil.move(own_backend(project), tmp_path / "team")
    monkeypatch.setenv(URL, url_of(tmp_path / "team"))
    monkeypatch.setenv(PHRASE, (project.ensure_state() / "passphrase").read_text())
    assert plain(read_checkpoint(project, "dev")["resources"])[0]["outputs"] == SECRETS


def test_a_stack_with_no_file_has_no_state(project):
    assert read_checkpoint(project, "dev") == {}


def test_a_shared_folder_that_shows_no_file_is_left_to_pulumi(project, tmp_path, monkeypatch):
    monkeypatch.setenv(URL, url_of(tmp_path))
    monkeypatch.setenv(PHRASE, "shared")
    assert read_checkpoint(project, "dev") is None


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("llamalift/dev.json", '{"version": 4, "checkpoint": {}}'),
        ("llamalift/dev.json", '{"version": 3, "checkp'),
        ("llamalift/dev.json", "[]"),
        ("llamalift/dev.json.gz", "packed"),
        ("another/dev.json", "{}"),
        ("dev.json", "{}"),
    ],
)
def test_an_unfamiliar_file_is_left_to_pulumi(project, name, content):
    assert read_checkpoint(project, "dev") == {}
    path = own_backend(project) / ".pulumi/stacks" / name
    path.parent.mkdir(parents=True)
    path.write_text(content)
    assert read_checkpoint(project, "dev") is None


@pytest.mark.parametrize("url", ["file://~", "file:///no/such/folder", "s3://team/state"])
def test_a_backend_that_is_no_plain_folder_is_left_to_pulumi(project, monkeypatch, url):
    monkeypatch.setenv(URL, url)
    monkeypatch.setenv(PHRASE, "shared")
    assert read_checkpoint(project, "dev") is None
