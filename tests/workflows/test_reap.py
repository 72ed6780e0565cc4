"""`reap`'s verdicts, on machines that were launched and never set up."""

import time
from types import SimpleNamespace

import pytest

from llamalift.clouds import open_cloud
from llamalift.errors import BadInput
from llamalift.project import records
from llamalift.project.project import Project
from llamalift.project.reap_state import last_success_here
from llamalift.spec.sections.machine import MachineSpec
from llamalift.values.intent import Intent
from llamalift.values.machine import Limits, Machine
from llamalift.workflows.reap.reap import ReapRequest, reap
from tests.support.console import ListConsole
from tests.support.renting import hurry

HOUR = 3600


@pytest.fixture
def launched(cloud, tmp_path, monkeypatch):
    """Records a machine that bills, of that age and with those limits."""
    hurry(monkeypatch.setattr)
    (tmp_path / "project").mkdir()

    def launched(age, **limits):
        machine = Machine(
            stack="dev",
            name="llama",
            label="dev-1",
            cloud="quantacloud",
            id=cloud.stranger().id,
            offer=open_cloud("quantacloud").offers(MachineSpec(cloud="quantacloud"))[0],
            launched_at=time.time() - age,
            limits=Limits(enforce="reap", **limits) if limits else None,
        )
        return records.save(Project(tmp_path / "project"), machine)

    return launched


def run(console=None, left=(), **flags):
    bench = SimpleNamespace(
        machines=left, reason="killed", problems=[], overruns=[], project=lambda project: None
    )
    return reap(ReapRequest(**flags), Intent(), console or ListConsole(), bench, lambda _: None)


@pytest.mark.parametrize(
    ("age", "limits", "verdict", "why"),
    [
        (2 * HOUR, {}, "running", "it has no guard"),
        (2 * HOUR, {"max_hours": 3}, "running", "within its limits"),
        (2 * HOUR, {"max_hours": 1}, "overdue", "it reached max_hours"),
        (2 * HOUR, {"idle_minutes": 30}, "overdue", "it was never set up"),
        (HOUR / 2, {"idle_minutes": 30}, "running", "within its limits"),
    ],
)
def test_a_dry_run_only_gives_its_verdict(launched, cloud, age, limits, verdict, why):
    launched(age, **limits)
    (finding,) = run(dry_run=True).findings
    assert (finding.verdict, finding.why) == (verdict, why)
    assert (len(cloud.billing), last_success_here()) == (1, None)


def test_an_overdue_machine_is_stopped(launched, cloud):
    launched(2 * HOUR, max_hours=1)
    assert [finding.verdict for finding in run().findings] == ["stopped"]
    assert cloud.billing == []


def test_a_machine_that_no_record_names_is_only_listed(cloud):
    cloud.stranger()
    assert [finding.verdict for finding in run().findings] == ["not ours"]
    assert len(cloud.billing) == 1


def test_what_a_killed_bench_left_is_overdue_within_its_limits(launched, tmp_path):
    left = [(Project(tmp_path / "project"), launched(HOUR, max_hours=3))]
    (finding,) = run(left=left, dry_run=True).findings
    assert (finding.verdict, finding.why) == ("overdue", "killed")


def test_a_run_that_saw_everything_is_written_down(cloud):
    assert run().problems == []
    assert last_success_here()


def test_no_timer_is_installed_that_could_ask_no_cloud():
    console = ListConsole()
    assert run(console, install=True).timer_notes is None
    assert "the timer was not installed" in console.notes[-1]


def test_a_dry_run_installs_no_timer():
    with pytest.raises(BadInput, match="Leave --dry-run out"):
        run(install=True, dry_run=True)
