"""Which GPU, CPU and price each of a cloud's types is known by."""

import pytest
from moto.ec2.models.instance_types import INSTANCE_TYPES

from llamalift.clouds import open_cloud
from llamalift.clouds.aws import catalog
from llamalift.clouds.protocol import CloudRefusal, LaunchRequest
from llamalift.plan.offers import rank_offers
from llamalift.provision.routes.forecast import route_obstacle
from llamalift.spec.sections.machine import MachineSpec
from llamalift.values.catalog.gpus import capability, is_named
from llamalift.values.machine import Offer
from tests.standins.lambda_cloud import kind
from tests.support.plans import plan
from tests.support.renting import hurry


@pytest.fixture
def lambda_offer(clouds, monkeypatch):
    """Returns the offer for a type that is Lambda's only one."""
    hurry(monkeypatch.setattr)
    cloud = clouds("lambda")
    cloud.intervals = {"any": 0, "launch": 0}

    def lambda_offer(name, card, **more):
        cloud.kinds = {name: kind(name, card, 100, ["us-east-1"], **more)}
        (offer,) = open_cloud("lambda").offers(MachineSpec(cloud="lambda"))
        return offer

    lambda_offer.cloud = cloud
    return lambda_offer


@pytest.mark.parametrize(
    ("name", "card", "slug", "compute"),
    [
        ("gpu_8x_v100_n", "Tesla V100 (16 GB)", "v100", "7.0"),
        ("gpu_8x_b200_1800gib_e", "B200 (180 GB SXM6)", "b200", "10.0"),
        ("gpu_8x_h100_sxm5gdr", "H100 (80 GB SXM5)", "h100-sxm-80gb", "9.0"),
        ("gpu_1x_a10", "A10 (24 GB PCIe)", "a10", "8.6"),
        ("gpu_1x_gh200", "GH200 (96 GB)", "gh200", "9.0"),
        ("gpu_8x_v100_32gb", "Tesla V100 (32 GB)", "v100-32gb", "7.0"),
    ],
)
def test_a_lambda_type_is_known_by_its_card(lambda_offer, name, card, slug, compute):
    offer = lambda_offer(name, card)
    assert (offer.gpu, capability(offer.gpu)) == (slug, compute)
    # An earlier release named it by the type, and stack files still do.
    assert is_named(offer.gpu, name.split("_", 2)[2].replace("_", "-"))


@pytest.mark.parametrize(
    ("name", "card", "architecture", "family"),
    [
        ("gpu_1x_vr200", "VR200 (288 GB)", "arm64", "lambda-stack-22-04"),
        ("gpu_1x_gb300", "GB300 (288 GB)", "x86_64", "gpu-base-22-04"),
        ("gpu_8x_v100_n", "Tesla V100 (16 GB)", "x86_64", "lambda-stack-legacy-22-04"),
    ],
)
def test_lambdas_image_suits_the_cpu_and_card(lambda_offer, name, card, architecture, family):
    offer, client = lambda_offer(name, card, architecture=architecture), open_cloud("lambda")
    order = LaunchRequest(offer, MachineSpec(cloud="lambda"), "dev", "ssh-ed25519 AAAA")
    client.launch(order, client.prepare(order))
    assert lambda_offer.cloud.deployments[0].request["image"] == {"family": family}


def test_an_offer_stored_with_no_architecture_is_still_known_as_arm(lambda_offer):
    stored = lambda_offer("gpu_1x_gh200", "GH200 (96 GB)").plain()
    stored.pop("architecture")
    assert Offer(**stored).arm


def test_a_v100_can_still_be_rented(lambda_offer):
    assert route_obstacle(plan(), lambda_offer("gpu_8x_v100_n", "Tesla V100 (16 GB)")) is None


@pytest.fixture
def aws(clouds):
    return clouds("aws")


def aws_offers(**machine):
    return {each.id: each for each in open_cloud("aws").offers(MachineSpec(cloud="aws", **machine))}


def test_the_table_has_each_x86_type_of_its_families_as_ec2_describes_it():
    families = {"g4dn", "g5", "g6", "g6e", "g6f", "gr6", "gr6f", "g7", "g7e"}
    families |= {"p4d", "p4de", "p5", "p5e", "p5en", "p6-b200", "p6-b300"}
    described = {
        name: (
            each["GpuInfo"]["Gpus"][0]["Count"] or 1,
            each["VCpuInfo"]["DefaultVCpus"],
            each["MemoryInfo"]["SizeInMiB"] // 1024,
        )
        for name, each in INSTANCE_TYPES.items()
        if name.partition(".")[0] in families
    }
    assert {name: sizes[:3] for name, sizes in catalog.TYPES.items()} == described


def test_each_region_has_its_own_live_price(aws):
    kinds = {"g4dn.xlarge": 0.6, "g5.xlarge": 1.2, "g5.2xlarge": 1.5}
    aws.price_list.usd |= {("eu-west-1", name): usd for name, usd in kinds.items()}
    offers = aws_offers(region="eu-west-1")
    assert {name: offers[name].price for name in kinds} == kinds
    assert offers["g5.2xlarge"].price_basis == "AWS's price list for eu-west-1"


@pytest.mark.parametrize(
    ("name", "slug"),
    [("g7.2xlarge", "rtx-pro-4500"), ("gr6.4xlarge", "l4"), ("p6-b300.48xlarge", "b300")],
)
def test_a_type_with_no_price_in_the_table_is_offered_only_at_a_live_one(aws, name, slug):
    assert name not in aws_offers()
    aws.price_list.usd["us-east-1", name] = 7
    offer = aws_offers()[name]
    assert (offer.gpu, offer.price, route_obstacle(plan(), offer)) == (slug, 7, None)


def test_without_the_permission_the_table_serves_and_says_so(aws):
    aws.price_list.allowed = False
    offer = aws_offers()["g5.xlarge"]
    assert offer.price == 1.006
    assert "may not call pricing:GetProducts" in offer.price_basis


@pytest.mark.parametrize("answer", [{"Products": []}, {"PriceList": ["{}"]}, {"PriceList": ["<"]}])
def test_a_price_list_of_another_shape_gives_way_to_the_table(aws, answer):
    aws.reshaped["GetProducts"] = lambda _: answer
    assert "gave no usable answer" in aws_offers()["g4dn.xlarge"].price_basis


def test_a_gpu_with_no_known_price_is_not_called_sold_out(aws):
    aws.price_list.allowed = False
    with pytest.raises(CloudRefusal, match=r"g7\.2xlarge.* may not call pricing:GetProducts"):
        aws_offers(gpu="rtx-pro-4500")


def test_part_of_an_l4_needs_an_image_with_its_driver(aws):
    aws.price_list.usd["us-east-1", "g6f.4xlarge"] = 0.1
    with pytest.raises(CloudRefusal, match=r"GRID driver.* machine\.image"):
        aws_offers(gpu="l4-vgpu")


@pytest.mark.parametrize(
    ("gpu", "chosen"), [("auto", "g4dn.xlarge"), ("l4", "g6.xlarge"), ("l4-vgpu", "g6f.4xlarge")]
)
def test_part_of_an_l4_is_rented_only_by_name(aws, gpu, chosen):
    aws.price_list.usd["us-east-1", "g6f.4xlarge"] = 0.1
    machine = {"gpu": gpu, "image": "ami-1"}
    wanted = plan({"context": 4096}, {"cloud": "aws", **machine})
    assert rank_offers(wanted, list(aws_offers(**machine).values()))[0].id == chosen
