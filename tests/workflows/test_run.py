"""`run`, on this computer's own agent and with no Pulumi."""

from types import SimpleNamespace

import pytest

from llamalift.errors import LlamaliftError
from llamalift.infra.state import PulumiState
from llamalift.project import records
from llamalift.project.project import Project
from llamalift.targets.errors import NotKept
from llamalift.values.intent import Intent
from llamalift.values.machine import Machine
from llamalift.workflows.down.result import DownResult
from llamalift.workflows.machine import run
from llamalift.workflows.machine.run import JobViewer, RunRequest, list_job_warnings
from llamalift.workflows.stack import Stack
from tests.support.console import ListConsole
from tests.support.plans import plan

MACHINE = Machine(stack="dev", name="llama", label="dev-1", cloud="local", id="a", ready=True)


@pytest.fixture
def stack(tmp_path):
    project = Project(tmp_path)
    records.save(project, MACHINE)
    proof = SimpleNamespace(models=[SimpleNamespace(alias="m", path="/m.gguf")])
    deployment = SimpleNamespace(plan=plan(machine={"cloud": "local"}), proof=proof, api_key="key")
    return Stack(project, "dev", PulumiState(deployments={"llama": deployment}))


@pytest.fixture
def written():
    return {1: b"", 2: b""}


@pytest.fixture
def viewer(written):
    def write(stream, data):
        written[stream] += data

    return JobViewer(ListConsole(), write, lambda number: f"attach {number}")


def start(stack, viewer, script, **flags):
    return run.run_job(stack, RunRequest(["sh", "-c", script], **flags), Intent(), viewer)


def test_a_job_is_followed_to_its_exit_code(stack, viewer, written):
    result = start(stack, viewer, "echo $WORD; echo oh >&2; exit 3", env=["WORD=hello"])
    assert (result.job.exit_code, written) == (3, {1: b"hello\n", 2: b"oh\n"})


def test_a_detached_job_can_be_attached_to(stack, viewer, written):
    assert start(stack, viewer, "echo hello", detach=True).is_detached
    assert run.attach_job(stack, None, Intent(), viewer, then_down=False).job.exit_code == 0
    assert written[1] == b"hello\n"


def test_stopping_a_job_calls_its_down_off(stack, viewer):
    start(stack, viewer, "sleep 60", detach=True, then_down=True)
    assert run.stop_job(stack, None, Intent()).had_then_down
    assert [(job.running, job.then) for job in run.list_jobs(stack, Intent())] == [(False, None)]


def test_then_down_stops_the_machine_without_a_question(stack, viewer, monkeypatch):
    monkeypatch.setattr(run, "down", lambda stack, intent, *_: DownResult(str(intent.yes)))
    assert start(stack, viewer, "true", then_down=True).down == DownResult("True")


@pytest.mark.parametrize(
    ("failure", "then"),
    [(NotKept(MACHINE, "No room.", "It runs."), None), (LlamaliftError("No answer."), "down")],
)
def test_only_a_failed_copy_calls_the_stop_off(stack, viewer, monkeypatch, failure, then):
    monkeypatch.setattr(run, "down", lambda *_: DownResult("dev", failures=[failure]))
    start(stack, viewer, "true", then_down=True)
    assert run.list_jobs(stack, Intent())[0].then == then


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
