"""How `up` runs Pulumi, with a workspace that only notes what it is asked."""

import pytest

from llamalift.infra.driver.events import Busy, PulumiFailed, RunSummary
from llamalift.infra.state import PulumiState
from llamalift.spec.load import load_spec
from llamalift.values.intent import Intent
from llamalift.workflows.stack import Stack
from llamalift.workflows.up import pulumi_run
from llamalift.workflows.up.proposal import Proposal
from tests.support.plans import plan
from tests.support.stacks import machine, rent, state_with


class NotingWorkspace:
    def __init__(self, messages=(), error=None):
        self.messages, self.error, self.refreshes = messages, error, []

    def up(self, stack, intent, on_message, *, refresh, replicas, ports):
        self.refreshes.append(refresh)
        for message in self.messages:
            on_message(message, ephemeral=False)
        if self.error:
            raise self.error
        return RunSummary()


class IdleSidecar:
    def __init__(self, project):
        self.project = project

    def send(self, line):
        return 9

    def close(self):
        pass


@pytest.fixture
def apply(project, console, monkeypatch):
    monkeypatch.setattr(pulumi_run, "Sidecar", IdleSidecar)

    def apply(state, workspace=None, wanted=None, shown=()):
        workspace = workspace or NotingWorkspace()
        proposal = Proposal({"llama": wanted or plan()}, [], {}, True, frozenset(shown))
        stack, spec = Stack(project, "dev", state), load_spec(project.stack_file("dev"))
        run = pulumi_run.PulumiRun(stack, spec, console, workspace, None)
        run.apply(proposal, Intent(), {}, IdleSidecar(project))
        return workspace.refreshes

    return apply


def test_a_new_stack_has_nothing_to_refresh(apply):
    assert apply(PulumiState()) == [False]


def test_a_changed_plan_is_applied_after_a_refresh(apply, project):
    state = state_with(machine(project), plan=plan().plain())
    assert apply(state, wanted=plan({"context": 512})) == [True]


@pytest.mark.parametrize(("is_proven", "refreshes"), [(True, [False]), (False, [False, True])])
def test_with_nothing_to_do_only_a_host_that_fails_its_check_is_refreshed(
    apply, project, monkeypatch, is_proven, refreshes
):
    monkeypatch.setattr(pulumi_run, "is_still_proven", lambda *_: is_proven)
    assert apply(state_with(machine(project), plan=plan().plain())) == refreshes


def test_a_warning_that_came_before_the_question_is_not_repeated(apply, console):
    apply(PulumiState(), NotingWorkspace(["warning: old", "warning: new"]), shown=["warning: old"])
    assert console.notes == ["warning: new"]


@pytest.mark.parametrize(("error", "billing"), [(PulumiFailed, 0), (Busy, 1)])
def test_on_failure_destroy_stops_the_machine_unless_another_pulumi_has_it(
    apply, project, cloud, hurried, error, billing
):
    rent(project, cloud)
    wanted = plan(guard={"on_failure": "destroy"})
    with pytest.raises(error):
        apply(PulumiState(), NotingWorkspace(error=error("It failed.")), wanted)
    assert len(cloud.billing) == billing
