"""Which stack a command means without -s, and which names a shell completes."""

import pytest
from typer import Typer
from typer.testing import CliRunner

from llamalift.cli.commands.chat import chat
from llamalift.cli.commands.down import down
from llamalift.cli.options import find_stack, find_stack_file, find_stack_to_change
from llamalift.cli.render.output import Output
from llamalift.files import write_whole
from llamalift.project import records
from llamalift.project.project import (
    NoProject,
    Project,
    all_projects,
    find_project,
    projects_in_reach,
)
from llamalift.project.scaffold import write_project
from llamalift.workflows.stack_choice import (
    SeveralRunning,
    choose_project_to_stop,
    choose_stack_to_report,
)
from tests.support.machines import LOCAL, changed


@pytest.fixture
def here(tmp_path, monkeypatch):
    for kind in ("STATE", "CONFIG"):
        monkeypatch.setenv(f"XDG_{kind}_HOME", str(tmp_path / kind))
    write_project(tmp_path / "here")
    monkeypatch.chdir(tmp_path / "here")
    return Project.find()


@pytest.fixture
def personal(here):
    project = Project.personal()
    (project.root / "stacks").mkdir(parents=True)
    (project.root / "Pulumi.yaml").touch()
    (project.root / "stacks/smol.yaml").touch()
    return project


def start(project, *names):
    for name in names:
        records.save(project, changed(LOCAL, stack=name))


def report(*, is_for_person):
    return choose_stack_to_report(projects_in_reach(None), Output(), is_for_person=is_for_person)


@pytest.mark.parametrize(
    ("started", "meant"), [([], "local"), (["dev"], "dev"), (["dev", "local"], "local")]
)
def test_the_one_running_stack_is_meant_unless_local_runs(here, capsys, started, meant):
    start(here, *started)
    assert find_stack(None, None).name == meant
    assert ("Using the stack dev" in capsys.readouterr().err) == (meant == "dev")


def test_several_running_stacks_are_named(here):
    start(here, "dev", "coder")
    with pytest.raises(SeveralRunning, match="coder, dev"):
        find_stack(None, None)


def test_up_means_local_whatever_runs(here):
    start(here, "dev")
    assert find_stack_file(None, None)[1] == "local"


def test_up_means_the_running_stack_where_there_is_no_local(here):
    start(here, "dev")
    here.stack_file("local").unlink()
    assert find_stack_file(None, None)[1] == "dev"


def test_status_tells_a_script_of_local_and_a_person_of_what_runs(here, capsys):
    start(here, "dev")
    assert report(is_for_person=False).name == "local"
    assert "see dev" in capsys.readouterr().err
    assert report(is_for_person=True).name == "dev"


def test_the_personal_project_is_found_outside_any_other(personal, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    stack = find_stack(None, None)
    assert (stack.project.root, stack.name) == (personal.root, "smol")


def test_an_unrelated_pulumi_project_does_not_hide_the_personal_one(
    personal, monkeypatch, tmp_path
):
    (tmp_path / "Pulumi.yaml").touch()
    monkeypatch.chdir(tmp_path)
    assert find_project(None).is_personal


def test_the_personal_project_is_found_from_a_deleted_folder(personal, monkeypatch, tmp_path):
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    assert find_project(None).is_personal


def test_a_state_whose_link_holds_no_path_is_linked_anew(here):
    (here.ensure_state() / "project.json").write_text('{"root": 1, "backend": []}')
    assert [project.read_backend() for project in all_projects()] == [None]
    assert Project.find().ensure_id() == here.ensure_id()


def test_a_named_folder_never_means_the_personal_project(personal, tmp_path):
    with pytest.raises(NoProject):
        find_project(tmp_path)


def test_a_running_personal_stack_is_found_inside_an_idle_project(personal):
    start(personal, "smol")
    assert find_stack(None, None).project.is_personal


def test_a_projects_own_stack_hides_a_personal_one_of_its_name(here, personal):
    assert find_project(None, "smol").is_personal
    start(here, "smol")
    assert not find_project(None, "smol").is_personal


def test_down_in_a_project_only_mentions_a_personal_stack(here, personal, capsys):
    start(personal, "smol")
    assert choose_project_to_stop(None, Output()).root == here.root
    assert "down -s smol" in capsys.readouterr().err


def test_down_does_not_leave_a_pulumi_project_that_never_ran(personal, monkeypatch, tmp_path):
    start(personal, "smol")
    (tmp_path / "Pulumi.yaml").touch()
    monkeypatch.chdir(tmp_path)
    assert choose_project_to_stop(None, Output()).root == tmp_path


def test_a_job_does_not_leave_an_idle_project(here, personal):
    start(personal, "smol")
    assert find_stack_to_change(None, None).project.root == here.root


def test_a_named_personal_stack_is_announced_inside_a_project(personal, capsys):
    assert find_stack_to_change(None, "smol").project.is_personal
    assert "your personal stack smol" in capsys.readouterr().err


def test_a_stopped_stack_whose_file_is_gone_hides_a_personal_one(here, personal):
    here.ensure_id()
    write_whole(here.private / "config/Pulumi.smol.yaml", "")
    assert not find_project(None, "smol").is_personal


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("chat -s s", ["smol", "source"]),
        ("down -C . -s s", ["source"]),
        ("chat -C nowhere -s s", []),
    ],
)
def test_a_shell_completes_the_stacks_in_reach(here, personal, line, names):
    (here.root / "stacks/s $(x).yaml").touch()
    app = Typer()
    app.command()(chat)
    app.command()(down)
    words = {"COMP_WORDS": f"llamalift {line}", "COMP_CWORD": str(len(line.split()))}
    variables = {"_LLAMALIFT_COMPLETE": "complete_bash", **words}
    assert CliRunner().invoke(app, env=variables, prog_name="llamalift").stdout.split() == names
