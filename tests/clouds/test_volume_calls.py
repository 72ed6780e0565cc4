"""Lambda's file systems and AWS's EBS volumes, through their clients."""

from dataclasses import replace

import pytest

from llamalift.clouds import open_cloud
from llamalift.clouds.protocol import CloudRefusal, LaunchRequest, OverQuota, SoldOut, VolumeInUse
from llamalift.errors import BadInput
from llamalift.project.keys import project_ssh_key, public_key
from llamalift.project.project import Project
from llamalift.spec.sections.machine import MachineSpec
from llamalift.targets.polling import poll
from tests.standins.cloud import Refusal
from tests.support.renting import hurry

NAME = "llamalift-dev-1234"
both = pytest.mark.parametrize("name", ["lambda", "aws"])


class Account:
    def __init__(self, name, cloud, key):
        self.cloud, self.client = cloud, open_cloud(name, "us-east-1")
        wanted = MachineSpec(cloud=name)
        self.offer = next(each for each in self.client.offers(wanted) if each.region == "us-east-1")
        image = self.client.image(self.offer, wanted)
        self.request = LaunchRequest(self.offer, wanted, "dev", key, image=image)

    def create(self, **more):
        return self.client.create_volume(NAME, self.offer, 20, **more)

    def launch(self, volume, **more):
        token = str(len(self.cloud.calls))
        request = replace(self.request, volume=volume, token=token, **more)
        machine = self.client.launch(request, self.client.prepare(request))
        self.await_state(machine, "running")
        return machine

    def await_state(self, machine, state):
        assert any(getattr(self.client.status(machine), "state", "") == state for _ in poll(30))

    def attach(self, volume, machine):
        return any(self.client.attach_volume(volume, machine) for _ in range(3))

    def subnet_in(self, zone):
        return next(iter(self.cloud.backend().subnets[zone]))


@pytest.fixture
def name():
    return "aws"


@pytest.fixture
def account(name, clouds, user, monkeypatch):
    hurry(monkeypatch.setattr)
    cloud = clouds(name)
    cloud.intervals = {"any": 0, "launch": 0}
    return Account(name, cloud, public_key(project_ssh_key(Project(user.project))))


@both
def test_a_volume_outlives_its_machine_and_is_deleted_only_when_free(account):
    client, volume = account.client, account.create()
    machine = account.launch(volume)
    assert account.attach(volume, machine)
    with pytest.raises(VolumeInUse):
        client.delete_volume(volume)
    client.stop(machine)
    account.await_state(machine, "gone")
    assert (client.volumes(), client.other_costs()) == ([volume], [])
    client.delete_volume(volume)
    client.delete_volume(volume)
    assert client.volumes() == account.cloud.volumes == []


@pytest.mark.parametrize("name", ["lambda"])
def test_lambda_lists_under_either_spelling_at_the_price_of_what_is_held(account):
    account.create()
    with (account.cloud.volumes[0].folder / "model").open("wb") as file:
        file.truncate(10 << 30)
    account.cloud.list_path = "/file-systems"
    assert [(each.name, each.price) for each in account.client.volumes()] == [(NAME, 2.0)]
    assert account.client.quote_volume(account.offer, 100) == 18.63


@pytest.mark.parametrize("name", ["lambda"])
def test_lambda_launches_beside_the_file_system_alone(account):
    elsewhere = account.offer.model_copy(update={"region": "us-west-1"})
    with pytest.raises(CloudRefusal, match="in another region"):
        account.launch(account.create(), offer=elsewhere)


def test_a_lost_answer_makes_one_encrypted_disk_at_the_quoted_price(account):
    account.cloud.faults["CreateVolume"] = ["drop"]
    volume = account.create()
    (made,) = account.cloud.volumes
    asked = [made.request[key] for key in ("Encrypted", "VolumeType", "Throughput")]
    assert asked == ["true", "gp3", "500"]
    assert volume.price == account.client.quote_volume(account.offer, 20) == 16.60


def test_the_subnet_chooses_the_zone_and_another_zone_is_refused(account):
    volume = account.create(subnet=account.subnet_in("us-east-1d"))
    assert volume.zone == "us-east-1d"
    wanted = MachineSpec(cloud="aws", subnet=account.subnet_in("us-east-1b"))
    with pytest.raises(BadInput, match="one in us-east-1d"):
        account.launch(volume, wanted=wanted)
    account.cloud.has_stock = lambda kind, zone: zone != "us-east-1d"
    with pytest.raises(SoldOut, match="us-east-1d, where its volume is"):
        account.launch(volume)


def test_no_disk_is_made_in_a_zone_without_the_type(account):
    with pytest.raises(SoldOut, match="not offered in us-east-1e"):
        account.create(subnet=account.subnet_in("us-east-1e"))
    assert account.cloud.volumes == []


def test_a_disk_goes_to_the_next_machine_once_the_last_has_ended(account):
    volume = account.create()
    first = account.launch(volume)
    assert account.attach(volume, first)
    with pytest.raises(VolumeInUse, match=first):
        account.launch(volume)
    account.cloud.held = {"shutting-down"}
    account.client.stop(first)
    second = account.launch(volume)
    assert not account.attach(volume, second)
    account.cloud.held = set()
    assert account.attach(volume, second)


def test_a_used_up_quota_for_disks_is_named(account):
    account.cloud.faults["CreateVolume"] = [Refusal(400, "VolumeLimitExceeded", "No.")]
    with pytest.raises(OverQuota, match="gp3 disks in us-east-1"):
        account.create()
