"""What `up` does about a machine, as a table."""

import pytest

from llamalift.clouds.protocol import Status
from llamalift.errors import BadInput
from llamalift.project.project import Project
from llamalift.targets.decide import Action, decide
from tests.support.machines import ADDRESS, LOCAL, RENTED, SLURM, SSH, changed
from tests.support.plans import plan
from tests.support.renting import target

RUNNING = Status("running", "active", ADDRESS)
ELSEWHERE = changed(ADDRESS, host="192.0.2.99")


@pytest.fixture
def action(tmp_path):
    def action(machine, status=None, wanted=None, **flags):
        stack = plan(machine=wanted)
        return decide(target(Project(tmp_path), machine or stack, **flags), machine, status, stack)

    return action


@pytest.mark.parametrize(
    ("machine", "status", "expected"),
    [
        (None, None, Action.CREATE),
        (changed(RENTED, id=None, launched_at=0), None, Action.CREATE),
        (changed(SSH, abandoned=True), None, Action.CREATE),
        (RENTED, Status("gone", "terminated"), Action.CREATE),
        (RENTED, Status("stopping", "stopping"), Action.CREATE),
        (RENTED, None, Action.KEEP),
        (RENTED, RUNNING, Action.KEEP),
        (RENTED, Status("booting", "provisioning"), Action.KEEP),
        (RENTED, Status("running", "active", ELSEWHERE), Action.RECONNECT),
        (changed(RENTED, private=True), Status("running", "", ELSEWHERE, ADDRESS), Action.KEEP),
        (RENTED, Status("paused", "stopped"), Action.START),
    ],
)
def test_the_action_follows_the_record_and_the_status(action, machine, status, expected):
    assert action(machine, status) is expected


def test_a_new_price_replaces_nothing(action):
    assert action(RENTED, RUNNING, {"max_price": 0.01}) is Action.KEEP


def test_a_machine_that_has_ended_takes_no_leave_to_replace(action):
    ended = Status("gone", "terminated")
    assert action(changed(RENTED, protect=True), ended, {"cloud": "local"}) is Action.CREATE


@pytest.mark.parametrize(
    ("machine", "loss"),
    [
        (RENTED, "erases its disk"),
        (SLURM, "cancels the job, and queues another"),
        (SSH, "removes llamalift's files from it"),
        (LOCAL, "removes llamalift's files from it"),
    ],
)
def test_without_the_flag_a_replacement_is_refused_with_its_loss(action, machine, loss):
    with pytest.raises(BadInput, match=f"no longer suits.* Replacing the machine {loss}. To go"):
        action(machine, None, {"cloud": "lambda"})


@pytest.mark.parametrize("machine", [RENTED, SLURM, SSH, LOCAL])
def test_with_the_flag_an_unsuited_machine_is_replaced(action, machine):
    assert action(machine, None, {"cloud": "lambda"}, replace=True) is Action.REPLACE


@pytest.mark.parametrize(("in_record", "in_stack"), [(True, False), (False, True)])
def test_a_protected_machine_is_never_replaced(action, in_record, in_stack):
    wanted = {"cloud": "lambda", "protect": in_stack}
    with pytest.raises(BadInput, match="It is protected"):
        action(changed(RENTED, protect=in_record), RUNNING, wanted, replace=True)
