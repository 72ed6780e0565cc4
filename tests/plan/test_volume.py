"""`machine.volume`: how it is read, and how large the volume and the machine's disk must be."""

import pytest

from llamalift.errors import BadInput
from llamalift.plan.offers import misfit, with_disk
from llamalift.plan.sizing.volume import new_volume_gb
from llamalift.spec.load import parse_spec
from llamalift.targets.volumes.choice import check_size
from llamalift.values.machine import Offer, Volume
from tests.support.plans import plan

CARD = {"gpu": "l40s", "gpu_name": "L40S", "gpu_mib": 46068, "gpus": 1}
OFFER = Offer(cloud="aws", id="g6e", region="us-east-1", price=2, **CARD)


def read(volume, cloud="aws"):
    text = f"machine:\n  cloud: {cloud}\n  volume: {volume}\nmodels: a/b\n"
    return parse_spec(text, "dev.yaml").machine.volume


def on_aws(volume):
    """The plan of a model of 5 GB."""
    return plan(machine={"cloud": "aws", "volume": volume})


def of_size(size_gb):
    return Volume(cloud="aws", id="vol-1", name="it", region="us-east-1", size_gb=size_gb)


@pytest.mark.parametrize(
    ("written", "meant"),
    [("yes", True), ("off", False), ("1", 1), ("100GB", 100), ("100 gb", 100), ("1.1TB", 1100)],
)
def test_it_is_read_as_people_write_it(written, meant):
    assert repr(read(written)) == repr(meant)


@pytest.mark.parametrize("written", ["0", "-5", "100MB", "1,000", "1.000", "large", "[100]"])
def test_what_is_no_size_is_refused(written):
    with pytest.raises(BadInput, match=r"machine\.volume"):
        read(written)


def test_it_is_refused_where_no_cloud_has_volumes():
    with pytest.raises(BadInput, match="volume is only for cloud: aws, lambda or runpod"):
        read("true", "[quantacloud, vast]")


def test_true_leaves_room_for_a_changed_model_and_engine():
    assert new_volume_gb(on_aws(True)) == 30


def test_a_size_that_cannot_hold_the_models_is_refused():
    with pytest.raises(BadInput, match="5 GB is too small: the models and the engine take 7 GB"):
        new_volume_gb(on_aws(5))


def test_a_volume_that_has_become_too_small_is_refused_with_the_remedy():
    with pytest.raises(BadInput, match=r"too small.*down -s dev --purge"):
        check_size(of_size(5), on_aws(True), "dev")


def test_a_larger_size_in_the_file_is_said_to_change_nothing():
    (note,) = check_size(of_size(50), on_aws(100), "dev")
    assert "keeps the 50 GB" in note


def test_the_machines_disk_is_sized_without_the_models():
    assert with_disk(on_aws(False), OFFER).disk_gb - with_disk(on_aws(True), OFFER).disk_gb == 11


def test_a_disk_that_is_too_small_for_the_models_will_do():
    small = OFFER.model_copy(update={"disk_gb": 21})
    assert "of disk" in misfit(on_aws(False), small)
    assert misfit(on_aws(True), small) is None
