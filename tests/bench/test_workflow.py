"""`bench`'s story up to its question, and what its worker and its journal tell."""

from types import SimpleNamespace

import pytest

from llamalift.bench.run.journal import Journal
from llamalift.bench.run.worker import Worker
from llamalift.bench.workflow import BenchRequest, run_bench
from llamalift.errors import Cancelled
from llamalift.project import records
from llamalift.project.bench_leases import Lease, describe_left_billing
from llamalift.project.project import Project
from llamalift.provision.context import Outcome
from llamalift.values.intent import Intent
from llamalift.values.machine import Machine
from llamalift.values.progress import ProgressLine, ignore
from tests.support.console import ListConsole
from tests.support.gguf.hollow import publish_quantisations


@pytest.fixture
def project(user, hub, cloud, tmp_path):
    publish_quantisations(hub, "a/b", tmp_path)
    models = [{"source": "a/b:Q4_K_M", "context": 4096}]
    user.write_stack("dev", {"machine": {"cloud": "quantacloud"}, "models": models})
    yield Project(user.project)
    assert cloud.deployments == []


def test_a_dry_run_returns_the_forecast_that_it_showed(project, capsys):
    shown = []
    request = BenchRequest(project, "dev", Intent(), dry_run=True)
    assert [run_bench(request, ListConsole(agrees=False), shown.append)] == shown
    assert capsys.readouterr() == ("", "")


def test_the_question_names_the_most_that_the_run_may_cost(project):
    console, shown = ListConsole(agrees=False), []
    with pytest.raises(Cancelled):
        run_bench(BenchRequest(project, "dev", Intent()), console, shown.append)
    assert console.questions == [f"Rent 1 machine, for at most ${shown[0].highest_cost:.2f}?"]


def test_a_warning_of_its_own_takes_the_place_of_the_one_about_reap(project):
    console = ListConsole()
    run_bench(BenchRequest(project, "dev", Intent(), dry_run=True), console, ignore)
    (warning,) = (note for note in console.notes if "`reap`" in note)
    assert "Only this computer keeps the budget" in warning


def test_a_step_is_shown_only_when_it_has_news():
    said = []
    context = SimpleNamespace(progress=ProgressLine(ignore, said.append, interval=1))
    worker = Worker(context, None, SimpleNamespace(name="l4"))
    worker.finished("models", Outcome(changed=True, text="fetched a"))
    worker.finished("models", Outcome(changed=True, text="fetched a"))
    worker.finished("engine", Outcome(changed=False, text="found"))
    assert said == ["l4: models: fetched a"]


@pytest.fixture
def journal(user):
    journal = Journal(Project(user.project), "dev")
    journal.save_lease(Lease(stack="bench-dev-1", price=2, hours=1, started=0))
    names = {"stack": "bench-dev-1", "name": "llama", "label": "it"}
    records.save(journal.project, Machine(**names, cloud="quantacloud", id="m-1", launched_at=1))
    return journal


def test_a_machine_of_a_killed_bench_is_warned_of(journal):
    (warning,) = describe_left_billing(journal.project)
    assert "of the $2.00 set aside for it" in warning


def test_a_machine_of_a_live_bench_is_not_warned_of(journal):
    with journal.held():
        assert describe_left_billing(journal.project) == []


def test_a_damaged_journal_stands_in_no_commands_way(journal):
    (journal.folder / "run.json").write_text("[")
    assert describe_left_billing(journal.project) == []
