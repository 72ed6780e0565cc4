import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamalift.bench.matrix.budget import granted_hours, guard_for, left_of, working_seconds
from llamalift.bench.run.journal import BenchRun
from llamalift.project.bench_leases import Lease
from llamalift.spec.stack import Spec


def spec(cloud="quantacloud", **sections):
    return Spec(machine={"cloud": cloud}, models="a/b", **sections)


@pytest.mark.parametrize(
    ("sections", "left", "alone", "hours"),
    [
        ({}, 10, False, 3),
        ({"guard": {"max_hours": 2, "enforce": "reap"}}, 10, False, 2),
        ({}, 4, False, 0),
        ({}, 4, True, 2),
        ({}, 2, True, 0),
        ({"bench": {"max_hours": "30m"}}, 1, False, 0.5),
        ({"bench": {"max_hours": 3}}, 4, True, 0),
    ],
)
def test_the_deadline_of_an_hours_work_at_two_dollars(sections, left, alone, hours):
    assert granted_hours(spec(**sections), 3600, 2, left, alone=alone) == hours


@given(st.floats(1, 1e5), st.floats(0.01, 100), st.floats(-10, 100), st.booleans())
def test_no_deadline_costs_more_than_is_left(estimate, price, left, alone):
    hours = granted_hours(spec(), estimate, price, left, alone=alone)
    assert hours == 0 or (price * hours <= left + 1e-9 and working_seconds(hours) >= estimate)


def test_a_machine_counts_up_to_its_deadline_until_it_has_ended():
    running = Lease(stack="a", price=2, hours=1.5, started=0)
    ended = Lease(stack="b", price=2, hours=1.5, started=0, spent=0.25)
    assert left_of(10, [running, ended]) == 6.75


def test_a_new_run_owes_nothing_and_forgets_no_stack():
    left = Lease(stack="a", price=2, hours=1, started=0, spent=1)
    gone = left.model_copy(update={"stack": "b", "cleared": True})
    run = BenchRun(started=0, leases=(left, gone)).successor()
    assert (run.spent, [lease.stack for lease in run.uncleared]) == (0, ["a"])


@pytest.mark.parametrize(
    ("cloud", "guard", "enforcer"),
    [
        ("quantacloud", {}, "reap"),
        ("lambda", {"max_hours": 9, "enforce": "none"}, "reap"),
        ("lambda", {"idle_minutes": 60, "enforce": "host"}, "host"),
        ("aws", {}, "host"),
        (["aws", "lambda"], {}, "reap"),
    ],
)
def test_every_machine_is_guarded_and_none_gets_the_key_unasked(cloud, guard, enforcer):
    made = guard_for(spec(cloud, guard=guard), 0.5)
    assert (made.max_hours, made.enforcer, made.on_failure) == (0.5, enforcer, "destroy")
