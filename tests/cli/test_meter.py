"""How `status` and `extend` word a machine's guard, its time left and its end."""

import time

import pytest

from llamalift.cli.render.stack.meter import describe_extension, meter_rows
from llamalift.values.machine import History, Limits
from llamalift.workflows.machine.extend import ExtendResult
from llamalift.workflows.status.meter import MeterReading
from tests.support.machines import RENTED, changed


@pytest.mark.parametrize(
    ("problem", "row"),
    [
        (None, "enforced by host"),
        ("It is not armed yet.", "enforced by host. It is not armed yet."),
    ],
)
def test_the_guard_is_followed_only_by_its_problem(problem, row):
    history = History(machine=changed(RENTED, limits=Limits(max_hours=8, enforce="host")))
    assert meter_rows(MeterReading(history=history, guard_problem=problem))["Guard"] == row


@pytest.mark.parametrize(
    ("exact", "seconds_ago", "when"),
    [
        (True, 7230, "2 h 0 min ago"),
        (False, 7230, "at least 2 h 0 min ago"),
        (False, 0, "at an unknown time"),
    ],
)
def test_an_end_is_dated_only_as_far_as_it_is_known(exact, seconds_ago, when):
    ended_at = time.time() - seconds_ago
    history = History(machine=RENTED, ended_at=ended_at, exact=exact, reason="it was outbid")
    assert meter_rows(MeterReading(history=history))["Stopped"] == f"d-1, {when}: it was outbid"


@pytest.mark.parametrize(
    ("deadline", "replicas", "text"),
    [
        (9000, [1], "The machine of dev can now run for another 2 h 0 min."),
        (9000, [1, 2], "Each of the 2 replicas of dev can now run for another 2 h 0 min or more."),
        (None, [1], "The machine of dev will not count as idle for the next 2 h 0 min."),
    ],
)
def test_extend_says_how_long_is_left(deadline, replicas, text):
    assert describe_extension(ExtendResult("dev", deadline, 7200, replicas)) == text
