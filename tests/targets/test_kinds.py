"""What each kind of target answers without asking a cloud or a host."""

import pytest

from llamalift.errors import BadInput
from llamalift.project.keys import project_ssh_key, public_key
from llamalift.project.project import Project
from llamalift.targets.kinds import target_for, traits_of
from llamalift.targets.values import GuardReport, Released
from llamalift.values.intent import Intent
from llamalift.values.machine import History, Limits
from llamalift.values.progress import ignore
from tests.support.machines import LOCAL, RENTED, SLURM, SSH, changed
from tests.support.plans import plan
from tests.support.renting import target


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        (RENTED, {"metered", "billed", "stop_erases_disk", "needs_tunnel", "uses_project_key"}),
        (SLURM, {"metered", "queued", "needs_tunnel"}),
        (SSH, {"needs_tunnel"}),
        (LOCAL, {"shares_files"}),
    ],
)
def test_each_kind_has_its_traits(machine, expected):
    assert {name for name, value in vars(traits_of(machine)).items() if value is True} == expected


def test_a_plan_has_the_traits_of_the_machine_that_it_asks_for():
    assert traits_of(plan(machine={"cloud": ["aws", "lambda"]})) == traits_of(RENTED)


@pytest.mark.parametrize(
    ("changes", "phase"),
    [
        ({"id": None, "launched_at": 0, "ready": False}, "preparing"),
        ({"id": None, "ready": False}, "unanswered"),
        ({"ready": False}, "booting"),
        ({}, "ready"),
        ({"abandoned": True}, "abandoned"),
    ],
)
def test_a_record_tells_its_phase(changes, phase):
    assert changed(RENTED, **changes).phase == phase


def test_the_deadline_counts_from_the_launch_with_extensions():
    machine = changed(RENTED, limits=Limits(max_hours=2, enforce="host"))
    assert machine.deadline(History(machine=machine, extended=60)) == 1000 + 7200 + 60


def test_a_key_on_this_computer_spares_the_lookup(project):
    key = project_ssh_key(project)
    machine = changed(RENTED, public_key=public_key(key))
    rented = target_for(project, machine, Intent(), ssh_key=lambda _: pytest.fail("it was asked"))
    assert rented.private_key(machine) == key


def test_a_colleagues_machine_takes_the_key_that_is_looked_up(project):
    project_ssh_key(project)
    machine = changed(RENTED, public_key="ssh-ed25519 theirs")
    rented = target_for(project, machine, Intent(), ssh_key=lambda _: "from the state")
    assert rented.private_key(machine) == "from the state"


@pytest.mark.parametrize("machine", [SSH, SLURM])
def test_the_projects_key_is_not_offered_to_the_users_own_hosts(project, machine):
    assert target_for(project, machine, Intent(), ssh_key="key").private_key(machine) is None


@pytest.mark.parametrize("machine", [SSH, LOCAL])
def test_the_users_own_machine_never_reads_as_ended(project, machine):
    assert not target(project, machine).has_ended(machine)


@pytest.mark.parametrize("machine", [SSH, LOCAL])
def test_a_failed_up_never_cleans_the_users_own_machine(project, machine):
    stack = plan(guard={"on_failure": "destroy"})
    assert target(project, machine).after_failure(machine, stack, ignore) is None


@pytest.mark.parametrize(
    ("machine", "words"),
    [(RENTED, "has no guard"), (SSH, "has no guard"), (SLURM, "Only the cluster's staff")],
)
def test_only_a_guard_can_be_extended(project, machine, words):
    with pytest.raises(BadInput, match=words):
        target(project, machine).extend(machine, 60)


def test_the_local_shell_is_the_users_own(project, monkeypatch):
    monkeypatch.setenv("SHELL", "/bin/zsh")
    argv = target(project, LOCAL).shell(LOCAL, ["ls", "-l"], is_terminal=False)
    assert argv == ["/bin/zsh", "-c", "ls -l"]


@pytest.mark.parametrize(
    ("released", "words"),
    [
        (Released(RENTED), "an hour); quantacloud confirms that it has ended."),
        (Released(changed(RENTED, offer=None)), "Stopped d-1; quantacloud confirms"),
        (Released(changed(RENTED, id=None)), "The launch that got no answer left no machine."),
        (Released(SLURM), "has ended. The models stay in /scratch/llamalift."),
        (Released(SSH, "unreachable"), "The server on ubuntu@192.0.2.1 was not stopped."),
        (Released(SSH, "not found"), "Found no server and no files of the stack dev on"),
        (Released(LOCAL), "Stopped the server, and removed llamalift's files from this computer."),
    ],
)
def test_a_release_is_described_by_what_is_known(project, released, words):
    assert words in target(project, released.machine).describe_released(released)


@pytest.mark.parametrize(("why", "left"), [("it was idle", 60), ("it reached max_hours", None)])
def test_the_guards_time_left_is_idle_time_only_for_that_limit(why, left):
    assert GuardReport(left=60, why=why).idle_left == left
