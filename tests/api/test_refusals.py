"""What `llamalift.serve` and `llamalift.up` refuse before anything is started."""

import signal

import pytest

import llamalift


def test_every_public_name_can_be_had():
    assert [name for name in llamalift.__all__ if not callable(getattr(llamalift, name))] == []


def test_an_error_arrives_as_its_class_and_nothing_is_printed(user, capfd):
    handler = signal.getsignal(signal.SIGTERM)
    block = llamalift.up("dve", project=user.project)
    with pytest.raises(llamalift.BadInput, match=r"no stacks/dve\.yaml"), block:
        pass
    assert capfd.readouterr() == ("", "")
    assert signal.getsignal(signal.SIGTERM) is handler


@pytest.mark.exhaustive
@pytest.mark.parametrize("hours", [0, -1, float("inf"), float("nan"), "", "never"])
def test_no_value_lifts_the_deadline(user, hours):
    block = llamalift.up("dev", max_hours=hours, project=user.project)
    with pytest.raises(llamalift.BadInput, match=r"max.hours"), block:
        pass


@pytest.mark.exhaustive
def test_a_tier_reaches_the_stack(user):
    block = llamalift.serve(user.model, cloud="runpod", tier="gold", project=user.project)
    with pytest.raises(llamalift.BadInput, match=r"tier.*gold"), block:
        pass
