"""The limits of a machine that a Python program rents."""

from pathlib import Path

import pytest

from llamalift.errors import BadInput
from llamalift.planner.lease import within_lease
from llamalift.project.project import Project
from llamalift.spec.stack import Spec
from llamalift.values.intent import Intent, LeaseTerms


def leased(machine=(), guard=(), stack="eval", **limits):
    keys = {"machine": {"cloud": "lambda", **dict(machine)}, "guard": dict(guard), "models": "a/b"}
    # As the Pulumi program gets it.
    intent = Intent.from_variables(Intent(lease=LeaseTerms(stack="eval", **limits)).as_variables())
    return within_lease(Spec.model_validate(keys), Project(Path.home()), stack, intent)


@pytest.mark.parametrize(
    ("guard", "asked", "hours"),
    [
        ({}, None, 2),
        ({"idle_minutes": 5, "enforce": "host"}, None, 2),
        ({"max_hours": 8, "enforce": "none"}, None, 8),
        ({"max_hours": 8, "enforce": "host"}, 0.5, 0.5),
    ],
)
def test_the_host_enforces_a_deadline(guard, asked, hours):
    found = leased(guard=guard, max_hours=asked).guard
    assert (found.max_hours, found.enforcer) == (hours, "host")


@pytest.mark.parametrize(("own", "asked", "price"), [(None, None, 2), (5, None, 5), (5, 1, 1)])
def test_the_price_is_limited(own, asked, price):
    assert leased({"max_price": own}, max_price=asked).machine.max_price == price


def test_a_key_that_the_stack_keeps_from_the_machine_is_not_sent_there():
    with pytest.raises(BadInput, match="reap --install"):
        leased(guard={"max_hours": 1, "enforce": "reap"})


def test_a_machine_that_needs_no_key_to_stop_does_not_wait_for_reap():
    assert leased({"cloud": "aws"}, {"max_hours": 1, "enforce": "reap"}).guard.enforcer == "host"


def test_a_protected_machine_is_not_rented():
    with pytest.raises(BadInput, match="could not be stopped"):
        leased({"protect": True})


def test_a_stack_that_a_hook_brings_up_keeps_its_own_guard():
    assert not leased(stack="other").guard.limited
