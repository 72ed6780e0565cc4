"""What `reap` leaves for others to read."""

from llamalift.files import write_whole
from llamalift.folders import state_folder
from llamalift.project import reap_state, team
from llamalift.project.project import Project


def test_a_team_hears_of_a_colleagues_reap(tmp_path):
    team.name_backend(tmp_path, f"file://{tmp_path}")
    reap_state.note_success([Project(tmp_path)])
    (state_folder() / "reap/last.json").unlink()
    assert reap_state.last_success_here() is None
    assert reap_state.last_success(Project(tmp_path))


def test_without_a_timer_there_are_no_variables():
    assert reap_state.read_timer_variables() is None


def test_an_empty_variable_of_the_timer_does_not_count():
    write_whole(reap_state.timer_script(), "#!/bin/sh\nexport A='a b'\nexport B=''\n")
    assert reap_state.read_timer_variables() == {"A"}
