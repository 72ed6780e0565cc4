"""What `run` says of a job's end."""

from llamalift.workflows.machine.run import RunRequest, list_job_warnings
from tests.support.plans import plan


def warnings(wanted, **flags):
    return list(list_job_warnings(wanted, RunRequest(["true"], **flags), "ATTACH"))


def test_a_stop_that_needs_this_computer_is_warned_of():
    (warning,) = warnings(plan(), then_down=True)
    assert "it bills until this computer sees the job end" in warning
    assert warning.endswith("come back with `ATTACH`.")


def test_a_host_that_can_stop_itself_needs_no_warning():
    assert warnings(plan(guard={"max_hours": 1, "enforce": "host"}), then_down=True) == []


def test_a_host_that_does_not_bill_needs_no_warning():
    assert warnings(plan(machine={"cloud": "ssh", "host": "box"}), then_down=True) == []


def test_a_job_with_no_stop_needs_no_warning():
    assert warnings(plan()) == []
