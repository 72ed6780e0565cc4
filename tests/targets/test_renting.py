"""Choosing, adopting and stopping machines on each cloud, below Pulumi."""

import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from llamalift.errors import BadInput, LlamaliftError
from llamalift.project import records
from llamalift.project.keys import project_ssh_key, public_key
from llamalift.project.project import Project
from llamalift.values.clouds import CLOUDS
from llamalift.values.intent import Intent, OfferListing
from tests.standins import lambda_cloud
from tests.standins.cloud import Cut, Refusal
from tests.support.containers import CONTAINER_CLOUDS
from tests.support.renting import down, hurry, status_of, up
from tests.support.waiting import until

NAMES = tuple(CLOUDS)
TAGGED = [name for name, row in CLOUDS.items() if row.has_tags]


@pytest.fixture
def project(doorways, user, monkeypatch):
    hurry(monkeypatch.setattr)
    return Project(user.project)


@pytest.fixture
def start(clouds):
    def start(name):
        cloud = clouds(name)
        cloud.intervals = {"any": 0, "launch": 0}
        return cloud

    return start


@pytest.mark.parametrize(("age", "listings"), [(0, 0), (60, 1)])
def test_the_offers_are_listed_again_only_if_those_of_up_are_stale(project, start, age, listings):
    cloud = start("quantacloud")
    offer = up(project, cloud="quantacloud").offer
    down(project)
    cloud.calls.clear()
    listing = OfferListing(listed_at=time.time() - age, offers={"llama": (offer,)})
    assert up(project, cloud="quantacloud", intent=Intent(listing=listing)).offer == offer
    assert cloud.calls.count("GET /offers") == listings


def test_a_list_takes_the_cheapest_fit_among_the_clouds_with_credentials(
    project, start, monkeypatch
):
    with pytest.raises(BadInput, match=r"None of .*QUANTACLOUD_API_KEY.*LAMBDA_API_KEY.*AWS_"):
        up(project, cloud=NAMES)
    for name, price in {"lambda": 1.09, "runpod": 0.59, "aws": 0.526, "quantacloud": 0.48}.items():
        start(name)
        offer = up(project, cloud=NAMES).offer
        assert (offer.cloud, offer.price) == (name, price)
        down(project)
    monkeypatch.setenv("QUANTACLOUD_API_URL", "http://127.0.0.1:9")
    assert up(project, cloud=NAMES).cloud == "aws"
    down(project)
    start("vast")
    assert up(project, cloud=NAMES).cloud == "vast"


def test_a_sold_out_runpod_gives_way_to_the_next_cloud_of_a_list(project, start):
    runpod, _ = map(start, ["runpod", "lambda"])
    runpod.faults[runpod.LAUNCH] = [runpod.SOLD_OUT] * 3
    assert up(project, cloud=["runpod", "lambda"]).cloud == "lambda"
    assert (runpod.calls.count(runpod.LAUNCH), runpod.billing) == (3, [])


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize("name", CONTAINER_CLOUDS)
def test_a_remnant_is_deleted_and_another_machine_rented(project, start, name, recorded):
    cloud = start(name)
    before = up(project, cloud=name)
    cloud.halt(cloud.deployments[0])
    if not recorded:
        records.forget(project, before)
    after = up(project, cloud=name)
    assert [each.id for each in cloud.billing] == [after.id] != [before.id]


def test_a_protected_stack_keeps_the_disk_of_its_remnant(project, start):
    cloud = start("vast")
    up(project, cloud="vast", protect=True)
    cloud.halt(cloud.deployments[0])
    with pytest.raises(BadInput, match="protected"):
        up(project, cloud="vast", protect=True)
    assert cloud.billing == cloud.deployments


def test_a_sold_out_or_dead_offer_gives_way_and_is_stopped_first(project, start):
    quanta, aws, other = map(start, ["quantacloud", "aws", "lambda"])
    aws.has_stock, at_launch, said = lambda kind, zone: False, [], []
    quanta.held.add("provisioning")
    quanta.faults[quanta.LAUNCH] = [None, quanta.SOLD_OUT]

    def watch(progress):
        if progress.text.startswith("launching"):
            at_launch.append(quanta.billing + aws.billing + other.billing)
        if "is provisioning" in progress.text:
            quanta.end(quanta.deployments[0], "failed")

    machine = up(project, report=watch, warn=said.append, cloud=NAMES)
    assert (machine.cloud, [each.id for each in other.billing]) == ("lambda", [machine.id])
    assert (len(at_launch) > 4, any(at_launch)) == (True, False)
    assert "ended before it was ready (failed). It no longer bills." in said[0]
    assert aws.leftovers() == []


def test_machines_that_never_boot_are_stopped_and_at_most_three_are_tried(project, start):
    aws = start("aws")
    aws.held.add("pending")
    with pytest.raises(LlamaliftError, match=r"is not up after(.|\n)*No machine is billing"):
        up(project, cloud="aws", timeouts={"boot": 0.05})
    assert (len(aws.deployments), aws.billing, aws.leftovers()) == (3, [], [])


@pytest.mark.parametrize(("limit", "price"), [({}, None), ({"max_price": 3}, 2.59)])
def test_with_no_max_price_a_far_dearer_offer_is_no_fallback(project, start, limit, price):
    cloud = start("quantacloud")
    cloud.faults[cloud.LAUNCH] = [cloud.SOLD_OUT] * 2
    if price:
        assert up(project, **limit).offer.price == price
    else:
        with pytest.raises(LlamaliftError, match=r"sold out(.|\n)*--wait(.|\n)*Nothing was rented"):
            up(project)


@pytest.mark.parametrize(
    ("name", "refusal", "words"),
    [
        ("quantacloud", Refusal(402, "insufficient_balance", "low"), "balance is"),
        ("lambda", Refusal(400, "global/quota-exceeded", "no"), "quota does not allow"),
        ("lambda", Refusal(403, "global/account-inactive", "inactive"), "payment method"),
        ("runpod", Refusal(402, None, "low"), "balance is too low"),
        ("vast", Refusal(400, "insufficient_credit", "low"), "credit"),
        ("aws", Refusal(400, "VcpuLimitExceeded", "no"), "Running On-Demand G and VT"),
        ("aws", Refusal(403, "UnauthorizedOperation", "no"), "may not call ec2:RunInstances"),
    ],
)
def test_what_is_wrong_with_an_account_is_not_called_sold_out(project, start, name, refusal, words):
    cloud = start(name)
    cloud.faults[cloud.LAUNCH] = [refusal]
    with pytest.raises(LlamaliftError, match=words) as caught:
        up(project, cloud=name)
    assert "sold out" not in str(caught.value)
    assert str(caught.value).endswith("Nothing was rented.")
    assert (cloud.calls.count(cloud.LAUNCH), cloud.leftovers(), records.load(project)) == (
        1,
        [],
        [],
    )


def test_an_empty_balance_leads_on_to_another_cloud_and_is_still_named(project, start):
    start("quantacloud").balance, said = 0, []
    start("lambda")
    assert up(project, warn=said.append, cloud=["quantacloud", "lambda"]).cloud == "lambda"
    assert "balance is $0.00" in said[0]


def test_waiting_ends_when_stock_comes(project, start):
    cloud = start("quantacloud")
    stock, cloud.offers = cloud.offers, []

    def restock(progress):
        if "waiting for stock" in progress.text:
            cloud.offers = stock

    assert up(project, report=restock, intent=Intent(wait=True)).offer.price == 0.48


@pytest.mark.parametrize("name", NAMES)
def test_two_ups_of_a_stack_share_a_machine_and_two_stacks_do_not(project, start, name):
    cloud = start(name)
    cloud.faults[cloud.LAUNCH] = ["drop", "drop"]
    with ThreadPoolExecutor(3) as pool:
        stacks = ["dev", "dev", "other"]
        first, second, third = pool.map(lambda s: up(project, s, cloud=name).id, stacks)
    assert first == second != third
    assert len(cloud.deployments) == 2
    down(project)
    assert [each.id for each in cloud.billing] == [third]


def test_with_no_tags_only_a_machine_that_our_key_opens_and_nobody_marked_is_adopted(
    project, start, user
):
    cloud, strangers = start("quantacloud"), []

    def others_launch():
        strangers.append(cloud.stranger([user.ssh_key()]))
        strangers.append(cloud.stranger([public_key(project_ssh_key(project))]))
        Path(strangers[1].host.home, ".llamalift/team-12345678").mkdir(parents=True)

    cloud.faults[cloud.LAUNCH] = [Cut(others_launch, after=False), "drop"]
    machine = up(project)
    assert [each.id for each in cloud.billing] == [*(each.id for each in strangers), machine.id]
    assert Path(cloud.billing[-1].host.home, ".llamalift", machine.label).is_dir()
    down(project)
    assert cloud.billing == strangers


@pytest.mark.parametrize("name", TAGGED)
def test_a_machine_is_found_by_its_tag_when_every_record_is_lost(project, start, name, tmp_path):
    cloud = start(name)
    machine = up(project, cloud=name)
    records.forget(project, machine)
    assert up(project, cloud=name).id == machine.id

    # A stranger's clone has the same stack, on the same account.
    clone = Project(Path(shutil.copytree(project.root, tmp_path / "clone")))
    assert up(clone, cloud=name).id != machine.id
    down(clone)
    assert [each.id for each in cloud.billing] == [machine.id]


@pytest.mark.parametrize("name", TAGGED)
def test_a_launch_that_shows_too_late_is_stopped(project, start, name):
    cloud = start(name)
    cloud.faults[cloud.LAUNCH], visible = ["drop"], cloud.visible
    cloud.visible = lambda account: visible(account) if len(cloud.deployments) > 1 else []
    machine = up(project, cloud=name)
    assert (len(cloud.deployments), [each.id for each in cloud.billing]) == (2, [machine.id])


@pytest.mark.parametrize("name", NAMES)
def test_under_another_accounts_key_nothing_reads_as_gone(project, start, name, monkeypatch):
    cloud = start(name)
    machine = up(project, cloud=name)
    monkeypatch.setenv(*next(iter(cloud.OTHER_ACCOUNT.items())))
    with pytest.raises(BadInput, match=f"another {name} account"):
        down(project)
    assert [each.id for each in records.load(project)] == [machine.id]


def test_a_second_lambda_key_is_known_as_the_same_account_and_no_token_is_kept(
    project, start, monkeypatch
):
    cloud = start("lambda")
    machine = up(project, cloud="lambda", gpu="gh200").model_copy(update={"lag": 0})
    assert cloud.deployments[0].request["image"] == {"family": "lambda-stack-22-04"}
    assert lambda_cloud.JUPYTER_TOKEN not in machine.model_dump_json()
    cloud.end(cloud.deployments.pop())
    monkeypatch.setenv("LAMBDA_API_KEY", lambda_cloud.SECOND_KEY)
    assert status_of(project, machine).state == "gone"


def test_a_down_while_up_waits_for_the_boot_is_not_followed_by_another_launch(project, start):
    cloud = start("aws")
    cloud.held.add("pending")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(up, project, cloud="aws")
        until(lambda: cloud.deployments and cloud.deployments[0].reads > 2, "it is booting")
        down(project)
        with pytest.raises(LlamaliftError, match="taken down"):
            waiting.result()
    assert (len(cloud.deployments), cloud.billing, records.load(project)) == (1, [], [])


@pytest.mark.parametrize("down_ends_first", [False, True])
def test_a_down_during_the_launch_call_stops_that_machine_and_ends_the_up(
    project, start, down_ends_first
):
    cloud, answer = start("quantacloud"), threading.Event()
    cloud.held.add("provisioning")
    cloud.faults[cloud.LAUNCH] = [Cut(answer.wait, after=True)]
    with ThreadPoolExecutor(2) as pool:
        starting = pool.submit(up, project)
        until(lambda: cloud.deployments, "it is launched")
        stopping = pool.submit(down, project)
        until(lambda: records.histories(project, "dev"), "the stop has begun")
        cloud.held.clear()
        if down_ends_first:
            stopping.result()
        answer.set()
        stopping.result()
        assert cloud.billing == []
        starting.exception()
    assert (len(cloud.deployments), cloud.billing) == (1, [])


def rules(aws):
    (group,) = [g for g in aws.backend().describe_security_groups() if g.name != "default"]
    return {(r.from_port, r.to_port, r.ip_range["CidrIp"]) for r in group.ingress_rules}


def test_an_aws_launch_is_locked_down_and_down_leaves_nothing(project, start):
    aws = start("aws")
    aws.has_stock = lambda kind, zone: zone == "us-east-1c"
    machine = up(project, cloud="aws", allow_ssh_from="203.0.113.7, 198.51.100.9/24")
    (rental,) = aws.deployments
    assert (rental.offer["zone"], aws.calls.count(aws.LAUNCH)) == ("us-east-1c", 3)
    assert rules(aws) == {(22, 22, "203.0.113.7/32"), (22, 22, "198.51.100.0/24")}
    asked = {
        "InstanceType": "g4dn.xlarge",
        "ImageId": "ami-20260403000000000",
        "MetadataOptions.HttpTokens": "required",
        "InstanceInitiatedShutdownBehavior": "stop",
        "BlockDeviceMapping.1.Ebs.Encrypted": "true",
        "BlockDeviceMapping.1.Ebs.DeleteOnTermination": "true",
        # The image's 15 GB, twice the model's 5, and 50 for the engine and the user.
        "BlockDeviceMapping.1.Ebs.VolumeSize": "76",
    }
    assert asked.items() <= rental.request.items()
    assert machine.owner in rental.request.values()
    assert "InstanceMarketOptions.MarketType" not in rental.request

    assert up(project, cloud="aws", allow_ssh_from="192.0.2.1").id == machine.id
    assert rules(aws) == {(22, 22, "192.0.2.1/32")}
    down(project)
    assert (aws.billing, aws.leftovers()) == ([], [])


def test_the_image_is_locked_for_each_region(project, start):
    aws = start("aws")
    for region in ("us-east-1", "us-east-1", "eu-west-1"):
        up(project, cloud="aws", region=region)
        down(project)
        for each in ("us-east-1", "eu-west-1"):
            aws.publish_image("20260929", each)
    first, second = "ami-20260403000000000", "ami-20260929000000001"
    assert [each.request["ImageId"] for each in aws.deployments] == [first, first, second]
    locked = json.loads(project.lock_file("dev").read_text())["machine_images"]
    assert locked == {"aws/us-east-1": first, "aws/eu-west-1": second}
    del aws.backend().amis[first]
    with pytest.raises(BadInput, match=r"llamalift lock(.|\n)*Nothing was rented"):
        up(project, cloud="aws")


def test_spot_in_an_own_subnet_at_its_private_address(project, start):
    aws = start("aws")
    vpc = aws.backend().create_vpc("10.9.0.0/16")
    subnet = aws.backend().create_subnet(vpc.id, "10.9.1.0/24", availability_zone="us-east-1b")
    with pytest.raises(BadInput, match="no subnet subnet-0000"):
        up(project, cloud="aws", subnet="subnet-0000")
    machine = up(project, cloud="aws", spot=True, subnet=subnet.id, address="private")
    request = aws.deployments[0].request
    assert (machine.offer.spot, request["InstanceMarketOptions.MarketType"]) == (True, "spot")
    assert request["NetworkInterface.1.SubnetId"] == subnet.id
    assert not [key for key in request if "PublicIp" in key or "MaxPrice" in key]


def test_a_stopped_instance_is_started_again_at_its_new_address(project, start):
    aws = start("aws")
    before = up(project, cloud="aws")
    aws.pause(aws.deployments[0])
    after = up(project, cloud="aws")
    assert (after.id, len(aws.deployments)) == (before.id, 1)
    assert before.address.host != after.address.host == aws.deployments[0].host.address
