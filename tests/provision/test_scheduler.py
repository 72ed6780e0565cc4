"""Steps' outcomes and failures, and the fall back to another route, with no host."""

import threading
from contextlib import nullcontext

import pytest

from llamalift.errors import LlamaliftError
from llamalift.onhost.runtime.wire import HostError
from llamalift.provision.context import Outcome, Step, StepContext
from llamalift.provision.fallback import run_with_fallback
from llamalift.provision.prove import UnfitModel
from llamalift.provision.routes.selection import choose_for
from llamalift.provision.scheduler import StepFailed, run_steps
from llamalift.remote.host import Unreachable
from llamalift.values.lock import Observed
from tests.support.plans import facts, plan


class IdleAgent:
    """The agent of a host on which no operation runs."""

    def __init__(self):
        self.cancel = threading.Event()

    def reusing_processes(self):
        return nullcontext()

    def call(self, function):
        return []


class ListWatcher:
    def __init__(self):
        self.outcomes = []

    def progress(self, step, progress):
        pass

    def finished(self, step, outcome):
        self.outcomes.append((step, outcome))


@pytest.fixture
def watcher():
    return ListWatcher()


@pytest.fixture
def context(monkeypatch):
    monkeypatch.setattr("llamalift.provision.context.read_facts", lambda _: facts(docker="open"))
    return StepContext(plan(), IdleAgent(), "key", None, Observed(), choose_for)


def saying(text, **observed):
    return lambda context, report: Outcome(changed=False, text=text, observed=observed)


def failing_on(route, error):
    def run(context, report):
        if context.route.name == route:
            raise error
        return Outcome(changed=True, text=f"by {context.route.name}")

    return run


def test_the_watcher_learns_whether_a_step_changed_anything(context, watcher):
    run_steps(context, [Step("cuda", saying("is there"))], watcher, by_name=False)
    ((step, outcome),) = watcher.outcomes
    assert (step, outcome.changed) == ("cuda", False)


def test_what_a_step_observed_is_kept_for_the_lock(context, watcher):
    run_steps(context, [Step("cuda", saying("", cuda="12.8"))], watcher, by_name=False)
    assert context.observed == {"cuda": "12.8"}


def test_a_step_waits_for_those_that_it_names(context, watcher):
    steps = [Step("second", saying(""), ("first",)), Step("first", saying(""))]
    run_steps(context, steps, watcher, by_name=False)
    assert [step for step, _ in watcher.outcomes] == ["first", "second"]


def test_no_facts_are_read_for_a_step_that_runs_while_the_host_boots(context, watcher, monkeypatch):
    monkeypatch.setattr("llamalift.provision.context.read_facts", pytest.fail)
    assert run_steps(context, [Step("boot", saying(""), needs_facts=False)], watcher, by_name=False)


@pytest.mark.parametrize(("by_name", "mentions"), [(True, 1), (False, 0)])
def test_a_needless_step_is_mentioned_only_if_it_was_named(context, watcher, by_name, mentions):
    step = Step("sdk", saying(""), needed=lambda context: False)
    assert run_steps(context, [step], watcher, by_name=by_name) == []
    assert len(watcher.outcomes) == mentions


def test_a_failure_tells_its_step_its_log_and_what_was_undone(context, watcher):
    context.undo = lambda: "It was put back."
    step = Step("keep", failing_on("prebuilt", HostError("It broke.", "first\n\nlast\n")))
    with pytest.raises(StepFailed) as failure:
        run_steps(context, [step], watcher, by_name=False)
    assert str(failure.value).splitlines() == [
        "Step keep failed: It broke.",
        "The end of its log:",
        "  | first",
        "  | last",
        "It was put back.",
    ]


def test_a_route_that_fails_gives_way_to_the_next(context, watcher):
    step = Step("engine", failing_on("prebuilt", HostError("It broke.")))
    run_with_fallback(context, [step], watcher)
    assert context.route.name == "docker"
    assert context.failed_routes == {"prebuilt": "It broke"}


def test_a_lost_connection_is_not_the_routes_fault(context, watcher):
    with pytest.raises(StepFailed):
        run_with_fallback(
            context, [Step("engine", failing_on("prebuilt", Unreachable("")))], watcher
        )
    assert not context.failed_routes


def test_an_unfit_model_is_not_the_routes_fault(context, watcher, monkeypatch):
    monkeypatch.setattr("llamalift.provision.scheduler._find_advice", lambda *_: "")
    error = UnfitModel("The model made no tool call.", "CUDA0 model buffer size = 1 MiB")
    with pytest.raises(StepFailed):
        run_with_fallback(context, [Step("proof", failing_on("prebuilt", error))], watcher)
    assert not context.failed_routes


def test_a_locked_route_stays(context, watcher):
    context.locked = Observed(install="prebuilt")
    with pytest.raises(StepFailed) as failure:
        run_with_fallback(context, [Step("engine", failing_on("prebuilt", HostError("")))], watcher)
    assert "No other route is tried" in failure.value.notes[-1]


def test_a_strict_set_up_allows_no_departure_from_the_lock(context):
    assert context.allow_departure("another CUDA") == "another CUDA"
    context.strict = True
    with pytest.raises(LlamaliftError, match="--locked allows no change"):
        context.allow_departure("another CUDA")
