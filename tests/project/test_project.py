import shutil

import pytest

from llamalift.errors import BadInput, LlamaliftError
from llamalift.infra.driver.backend import PHRASE, PHRASE_FILE, URL, backend_variables, own_backend
from llamalift.project.lockfile import read_lock
from llamalift.project.project import Project
from llamalift.project.scaffold import write_project

EARLIER_STACK = """\
# Qwen3-8B on one RTX A6000. Needs QUANTACLOUD_API_KEY.
machine:
  cloud: quantacloud
  gpu: rtx-a6000
  max_price: 1.00 # USD an hour
engine:
  install: source
models:
  - source: Qwen/Qwen3-8B-GGUF:Q4_K_M
    alias: qwen3-8b
    context: 32768
"""


@pytest.fixture
def project(tmp_path):
    write_project(tmp_path / "a")
    return Project(tmp_path / "a")


def test_a_moved_project_keeps_its_state_and_a_copy_gets_its_own(project, tmp_path):
    original = project.ensure_id()
    assert Project(shutil.copytree(project.root, tmp_path / "copy")).ensure_id() != original
    assert Project(project.root.rename(tmp_path / "moved")).ensure_id() == original


def test_init_overwrites_nothing_and_adds_to_a_gitignore(tmp_path):
    (tmp_path / ".gitignore").write_text("mine")
    write_project(tmp_path)
    assert (tmp_path / ".gitignore").read_text().startswith("mine\n.llamalift/\n")
    assert write_project(tmp_path) == []
    (tmp_path / "stacks/dev.yaml").write_text("edited")
    with pytest.raises(BadInput, match=r"stacks/dev\.yaml"):
        write_project(tmp_path)
    assert (tmp_path / "stacks/dev.yaml").read_text() == "edited"


@pytest.mark.parametrize(
    ("text", "message"),
    [("<<<<<<< HEAD", "damaged"), ("[]", "damaged"), ('{"format": 2}', "newer")],
)
def test_a_lock_that_cannot_be_read_is_not_ignored(tmp_path, text, message):
    (tmp_path / "lock").write_text(text)
    with pytest.raises(BadInput, match=message):
        read_lock(tmp_path / "lock")


def test_no_new_passphrase_is_made_over_existing_state(project):
    backend_variables(project)
    assert (project.ensure_state() / "passphrase").stat().st_mode & 0o777 == 0o600
    (project.ensure_state() / "passphrase").unlink()
    stacks = own_backend(project) / ".pulumi/stacks/llamalift"
    stacks.mkdir(parents=True)
    (stacks / "dev.json").touch()
    with pytest.raises(LlamaliftError, match=r"passphrase .* is lost"):
        backend_variables(project)
    assert not (project.ensure_state() / "passphrase").exists()


def test_another_projects_exports_are_not_taken_for_a_teams_backend(project, tmp_path, monkeypatch):
    theirs = backend_variables(Project(tmp_path / "b"))
    for name in (URL, PHRASE_FILE):
        monkeypatch.setenv(name, theirs[name])
    assert project.ensure_id() in backend_variables(project)[URL]


def test_a_named_backend_needs_a_named_passphrase(project, monkeypatch):
    monkeypatch.setenv(URL, "file:///team")
    with pytest.raises(BadInput, match=PHRASE_FILE):
        backend_variables(project)
    monkeypatch.setenv(PHRASE, "ours")
    assert backend_variables(project)[URL] == "file:///team"


def test_a_project_of_an_earlier_release_gets_only_what_it_lacks(user):
    (user.project / "stacks/qwen3-8b.yaml").write_text(EARLIER_STACK)
    (user.project / "stacks/source.yaml").unlink()
    assert user.run("init", ".", "--json").ok().json["files"] == ["stacks/source.yaml"]
    assert (user.project / "stacks/qwen3-8b.yaml").read_text() == EARLIER_STACK


def test_asking_for_a_known_id_writes_nothing(project):
    assert project.known_id() is None
    assert not project.private.exists()
