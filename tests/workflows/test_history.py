"""`history`: each way that a machine ends reaches it, with the right hours."""

import csv
import io
import json
import shutil
import time
from datetime import datetime

import pytest

from llamalift.cli.render.output import Output
from llamalift.cli.render.stack.history import show_history, write_csv
from llamalift.clouds import open_cloud
from llamalift.errors import BadInput
from llamalift.project import records
from llamalift.project.project import Project, all_projects
from llamalift.values.intent import Intent
from llamalift.values.machine import History, Limits
from llamalift.values.progress import ignore
from llamalift.workflows.down.by_id import down_by_id
from llamalift.workflows.reap.sweep import Reaper
from llamalift.workflows.status.history import by_month, by_stack, list_rentals
from tests.support.machines import LOCAL, RENTED, SLURM, changed
from tests.support.plans import plan
from tests.support.renting import release, target
from tests.support.stacks import machine, rent

pytestmark = pytest.mark.usefixtures("hurried")

HOUR = 3600


@pytest.fixture
def listed(project, console):
    return lambda stack=None, of=project: list_rentals([of], stack, Intent(), console)


def at(moment):
    return datetime.fromisoformat(f"{moment}+00:00").timestamp()


def ended(project, start="2026-01-05T10:00", end="2026-01-05T12:00", reason=None, **changes):
    past = changed(RENTED, launched_at=at(start), **changes)
    records.update_history(project, past, ended_at=at(end), reason=reason)


def lose_records(project):
    for folder in (project.ensure_state(), project.private):
        shutil.rmtree(folder / "machines")


def near(hours):
    return pytest.approx(hours, abs=0.05)


def test_each_machine_of_a_stack_stays(project, cloud, listed):
    for hours in (3, 1):
        release(project, rent(project, cloud, launched_at=time.time() - hours * HOUR))
    assert [(each.state, each.usage.usd) for each in listed()] == [
        ("ended", near(1.44)),
        ("ended", near(0.48)),
    ]


def test_a_machine_that_runs_counts_until_now(project, cloud, listed):
    rent(project, cloud)
    assert [(each.state, each.usage.hours) for each in listed()] == [("running", near(1))]


def test_one_that_cannot_be_checked_is_unconfirmed(project, cloud, listed, console, monkeypatch):
    rent(project, cloud)
    monkeypatch.delenv("QUANTACLOUD_API_KEY")
    assert [each.state for each in listed()] == ["unconfirmed"]
    assert "counts as running" in console.notes[0]


def test_one_that_its_guard_stopped_counts_until_its_deadline(project, cloud, listed):
    guarded = {"limits": Limits(max_hours=8, enforce="host"), "armed": "yes"}
    rent(project, cloud, launched_at=time.time() - 200 * HOUR, **guarded)
    cloud.end(cloud.billing[0])
    (rental,) = listed()
    assert (rental.usage.hours, rental.history.exact) == (near(8), False)
    assert "the guard stopped it" in rental.history.reason


def test_one_that_was_seen_to_outlive_its_guard_counts_until_it_is_missed(project, cloud, listed):
    guarded = {"limits": Limits(max_hours=8, enforce="host"), "armed": "yes"}
    rent(project, cloud, launched_at=time.time() - 72 * HOUR, **guarded)
    listed()
    cloud.end(cloud.billing[0])
    (rental,) = listed()
    assert rental.usage.hours == near(72)
    assert "probably the guard stopped it" in rental.history.reason


def test_the_end_of_an_interrupted_stop_is_not_taken_as_seen(project, cloud, listed):
    rented = rent(project, cloud)
    records.update_history(project, rented, stopping=True, reason="it was taken down")
    cloud.end(cloud.billing[0])
    release(project, rented)
    history = listed()[0].history
    assert (history.exact, history.reason) == (False, "it was taken down")


def test_one_that_reap_stopped_says_so(project, cloud, listed):
    rent(project, cloud, limits=Limits(max_hours=0.5, enforce="reap"))
    Reaper([project], Intent(), ignore).run()
    assert listed()[0].history.reason == "`reap` stopped it: it reached max_hours"


def test_one_that_only_pulumi_still_names_is_entered(project, cloud, listed):
    older = rent(project, cloud)
    rent(project, cloud)
    release(project, older)
    assert [(each.state, each.history.exact) for each in listed()] == [
        ("ended", True),
        ("running", True),
    ]


def test_one_without_a_record_that_is_stopped_by_its_id(project, cloud, listed, console):
    lost = rent(project, cloud)
    lose_records(project)
    down_by_id(lost.id, Intent(yes=True), console, print, unprotect=False)
    (rental,) = listed()
    assert (rental.history.reason, rental.usage.usd) == ("it was taken down", near(0.48))


def test_one_that_ended_unseen_did_not_outlast_its_successor(project, cloud, listed):
    rent(project, cloud, launched_at=time.time() - 5 * HOUR)
    cloud.end(cloud.billing[0])
    rent(project, cloud)
    assert [each.usage.hours for each in listed()] == [near(4), near(1)]


def test_one_that_was_forgotten_stops_counting(project, cloud, listed):
    records.forget(project, rent(project, cloud))
    assert listed()[0].history.reason == "it was forgotten"


def test_the_first_end_that_was_seen_holds(project, listed):
    ended(project)
    ended(project, end="2026-03-01T00:00")
    assert [each.usage.hours for each in listed()] == [2]


def test_the_time_that_an_instance_is_switched_off_costs_nothing(project, clouds, listed):
    aws = clouds("aws")
    instance = aws.stranger()
    offer = open_cloud("aws").offers(plan(machine={"cloud": "aws"}).machine)[0]
    offer = changed(offer, region=instance.offer["moto"].region_name)
    known = {"id": instance.id, "offer": offer, "launched_at": time.time() - 10 * HOUR}
    paused = records.save(project, machine(project, cloud="aws", **known))
    aws.pause(instance, at=time.time() - 7 * HOUR)
    assert [(each.state, each.usage.hours) for each in listed()] == [("off", near(3))]

    open_cloud("aws", offer.region).start(paused.id)
    assert [(each.state, each.usage.hours) for each in listed()] == [("running", near(3))]
    target(project, paused).release(paused, ignore)
    assert [(each.state, each.usage.hours) for each in listed()] == [("ended", near(3))]


def test_a_slurm_job_has_hours_from_its_start_and_no_cost(project, listed):
    job = changed(SLURM.job, node="gpu1", ends_at=time.time() + HOUR / 2)
    records.forget(project, changed(SLURM, job=job, launched_at=time.time() - 9 * HOUR))
    assert [(each.usage.hours, each.usage.usd) for each in listed()] == [(near(0.5), 0)]


def test_a_machine_of_the_users_own_is_not_listed(project, listed):
    records.save(project, LOCAL)
    assert listed() == []


def test_what_the_first_release_stored_outlives_the_next_machine(project, cloud, listed):
    ended(project)
    shutil.rmtree(project.ensure_state() / "ledger")
    (stored,) = (project.ensure_state() / "tenures").iterdir()
    assert "pauses" not in json.loads(stored.read_text())
    assert len(listed()) == 1
    release(project, rent(project, cloud))
    assert [each.usage.hours for each in listed()] == [2, near(1)]


def test_a_damaged_entry_spoils_no_other(project, listed):
    ended(project)
    (project.ensure_state() / "ledger/cut.json").write_text("{")
    assert len(listed()) == 1


def test_colleagues_share_it(project, listed, tmp_path, monkeypatch):
    (tmp_path / "team").mkdir()
    backend = {"format": 1, "backend": f"file://{tmp_path}/team"}
    (project.root / "llamalift.json").write_text(json.dumps(backend))
    for name in ("d-1", "d-2"):
        ended(project, id=name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "their state"))
    shutil.rmtree(project.private)
    assert len(listed(of=Project(project.root))) == 2


def test_it_outlives_its_projects_folder(project, listed):
    ended(project)
    shutil.rmtree(project.root)
    assert len(listed(of=all_projects()[0])) == 1


def test_a_machine_is_split_between_its_months(project, listed):
    ended(project, "2025-12-31T22:00", "2026-02-01T01:00")
    months = {month: usage.hours for month, (usage,) in by_month(listed()).items()}
    assert months == {"2025-12": 2, "2026-01": 744, "2026-02": 1}


def test_a_pause_is_taken_from_its_own_month():
    pause = (at("2026-01-31T23:00"), at("2026-02-01T02:00"))
    past = changed(RENTED, launched_at=at("2026-01-31T20:00"))
    history = History(machine=past, ended_at=at("2026-02-01T03:00"), pauses=[pause])
    february = at("2026-02-01T00:00")
    assert (history.hours(until=february), history.hours(since=february)) == (3, 1)


def test_a_stacks_benchmarks_count_together_beside_it(project, listed):
    for stack in ("dev", "bench-dev-0a1b2c", "bench-dev-3d4e5f", "other"):
        ended(project, stack=stack, id=stack)
    counts = {stack: len(usages) for (_, stack), usages in by_stack(listed("dev")).items()}
    assert counts == {"dev": 1, "bench-dev": 2}


def test_a_mistyped_stack_is_refused(listed):
    with pytest.raises(BadInput, match="Did you mean dev"):
        listed("devv")


def test_the_csv_has_a_row_for_each_month_and_runs_no_formula(project, listed, capsys):
    ended(project, "2026-01-31T23:00", "2026-02-01T02:00", reason='=CMD("a,b")')
    write_csv(listed())
    rows = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert [(row["month"], row["spend_usd"], row["reason"]) for row in rows] == [
        ("2026-01", "0.48", '\'=CMD("a,b")'),
        ("2026-02", "0.96", '\'=CMD("a,b")'),
    ]


def test_a_narrow_terminal_keeps_a_stack_beside_its_cost(project, listed, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    ended(project, id="8a0e5d31-6849-404e-acf9-86993764a47d")
    show_history(Output(), listed(), project)
    lines = capsys.readouterr().out.splitlines()
    titles = [line.split()[2:] for line in lines if line.startswith("Launched (UTC)")]
    assert titles == [["Stack", "Hours", "Cost", "End"], ["Machine"]]


def test_the_command_counts_other_projects_only_when_asked(user, project, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", user.env["XDG_STATE_HOME"])
    ended(project)
    assert user.run("history", "--json").ok().json["machines"] == []
    every = user.run("history", "--all", "--json").ok().json
    assert (every["spend_usd"], every["machines"][0]["project"]) == (0.96, str(project.root))
