"""Launching one instance, in the first zone that has one."""

from typing import Any

from llamalift.clouds.aws import access, api, images
from llamalift.clouds.aws.refusals import account_refusal
from llamalift.clouds.protocol import LaunchRequest, SoldOut
from llamalift.clouds.rest import ApiError
from llamalift.clouds.shapes import reading
from llamalift.files import fingerprint

_NOT_IN_ZONE = (*api.NO_CAPACITY, "Unsupported", "InsufficientFreeAddressesInSubnet")


def prepare(order: LaunchRequest) -> dict[str, Any]:
    region = order.offer.region
    subnets = access.subnets(region, order.wanted.subnet)
    disk = order.image and images.disk(region, order.image, order.offer.disk_gb or 0)
    access.import_key(order)
    if order.machine_id and not order.offer.spot:
        api.call(
            region,
            "modify_instance_attribute",
            InstanceId=order.machine_id,
            InstanceInitiatedShutdownBehavior={"Value": _on_power_off(order)},
        )
    return {
        "disk": disk,
        "group": access.ready_group(order, subnets[0]["VpcId"]),
        "subnets": [subnet["SubnetId"] for subnet in subnets],
    }


def launch(order: LaunchRequest, prepared: dict[str, Any]) -> str:
    offer = order.offer
    for subnet in prepared["subnets"]:
        try:
            return _run(offer.region, _request(order, prepared, subnet))
        except ApiError as error:
            # Only a definite no leads on: a client token holds for just one zone.
            if error.code in _NOT_IN_ZONE:
                continue
            raise (account_refusal(offer, error) or error) from None
    zones = "its subnet's zone" if order.wanted.subnet else "every zone"
    raise SoldOut(f"{offer} is sold out in {zones}.")


def _run(region: str, request: dict[str, Any]) -> str:
    answer = access.once_visible(
        lambda: api.call(region, "run_instances", repeatable=False, **request)
    )
    with reading("AWS", "answer to the launch"):
        return str(answer["Instances"][0]["InstanceId"])


def _request(order: LaunchRequest, prepared: dict[str, Any], subnet: str) -> dict[str, Any]:
    interface = {"DeviceIndex": 0, "SubnetId": subnet, "Groups": [prepared["group"]]}
    # A private machine gets what its subnet gives, which may be its only way out.
    if order.wanted.address == "public":
        interface["AssociatePublicIpAddress"] = True
    tags = {"Name": f"llamalift-{order.label}", **order.tags}
    request = {
        "ImageId": order.image,
        "InstanceType": order.offer.id,
        "MinCount": 1,
        "MaxCount": 1,
        "ClientToken": fingerprint([order.token, subnet], 64),
        "KeyName": access.key_name(order),
        "NetworkInterfaces": [{**interface, "DeleteOnTermination": True}],
        "BlockDeviceMappings": [prepared["disk"]],
        "MetadataOptions": {"HttpTokens": "required", "HttpPutResponseHopLimit": 1},
        "InstanceInitiatedShutdownBehavior": _on_power_off(order),
        "TagSpecifications": api.tagged(tags, "instance", "volume"),
    }
    if order.first_boot:
        request["UserData"] = order.first_boot
    if order.offer.spot:
        once = {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"}
        request["InstanceMarketOptions"] = {"MarketType": "spot", "SpotOptions": once}
    return request


def _on_power_off(order: LaunchRequest) -> str:
    """The disk is kept, unless the guard needs it otherwise. One-time spot cannot be stopped."""
    return "terminate" if order.first_boot or order.offer.spot else "stop"
