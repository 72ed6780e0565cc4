"""The copy before a stop, on machines that are active and never answer SSH."""

import pytest

from llamalift.project import records
from llamalift.project.project import Project
from llamalift.targets.errors import NotKept, StillBilling
from tests.support.renting import hurry, release, up


@pytest.fixture
def project(user, cloud, monkeypatch):
    hurry(monkeypatch.setattr)
    return Project(user.project)


@pytest.fixture
def unused(project):
    with pytest.raises(StillBilling) as caught:
        up(project, timeouts={"ssh": 0.01})
    return caught.value.machine.model_copy(update={"keep": ("results",)})


@pytest.fixture
def used(unused):
    return unused.model_copy(update={"host_key": "ssh-ed25519 seen"})


def test_it_stops_short_until_told_to_discard(project, cloud, used):
    with pytest.raises(NotKept, match=r"Cannot copy results(.|\n)*still billing.*--discard"):
        release(project, used)
    assert (len(cloud.billing), len(records.load(project))) == (1, 1)
    assert release(project, used, discard=True).remarks is None
    assert cloud.billing == []


def test_a_folder_added_to_the_stack_file_since_up_counts(project, user, used):
    user.write_stack("dev", {"machine": {"cloud": "quantacloud"}, "models": "a/b", "keep": "logs"})
    with pytest.raises(NotKept, match="Cannot copy results, logs"):
        release(project, used)


def test_a_limit_is_enforced_regardless_and_the_loss_is_told(project, cloud, used):
    assert "Cannot copy results" in release(project, used, regardless=True).remarks
    assert cloud.billing == []


def test_a_machine_that_we_never_logged_in_to_is_just_stopped(project, cloud, unused):
    assert release(project, unused).remarks is None
    assert cloud.billing == []


def test_one_that_has_ended_is_not_asked(project, cloud, used):
    cloud.end(cloud.billing[0])
    assert release(project, used).remarks is None
    assert records.load(project) == []
