"""Launching one instance, in the first zone that has one."""

from typing import Any

from llamalift.clouds.aws import access, api, images
from llamalift.clouds.protocol import CannotPay, Order, OverQuota, SoldOut
from llamalift.clouds.rest import ApiError
from llamalift.clouds.shapes import reading
from llamalift.files import fingerprint

_NOT_IN_ZONE = (*api.NO_CAPACITY, "Unsupported", "InsufficientFreeAddressesInSubnet")
_QUOTAS = ("InstanceLimitExceeded", "VcpuLimitExceeded", "MaxSpotInstanceCountExceeded")


def prepare(order: Order) -> dict[str, Any]:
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


def launch(order: Order, prepared: dict[str, Any]) -> str:
    offer = order.offer
    for subnet in prepared["subnets"]:
        try:
            return _run(offer.region, _request(order, prepared, subnet))
        except ApiError as error:
            # Only a definite no leads on: a client token holds for just one zone.
            if error.code in _NOT_IN_ZONE:
                continue
            if error.code in _QUOTAS:
                raise OverQuota(_quota(order, error.code)) from None
            if error.code in ("Blocked", "PendingVerification", "OptInRequired"):
                raise CannotPay(f"The AWS account may not launch yet. {error}") from None
            raise
    zones = "its subnet's zone" if order.wanted.subnet else "every zone"
    raise SoldOut(f"{offer} is sold out in {zones}.")


def _run(region: str, request: dict[str, Any]) -> str:
    answer = access.once_visible(
        lambda: api.call(region, "run_instances", repeatable=False, **request)
    )
    with reading("AWS", "answer to the launch"):
        return str(answer["Instances"][0]["InstanceId"])


def _request(order: Order, prepared: dict[str, Any], subnet: str) -> dict[str, Any]:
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


def _on_power_off(order: Order) -> str:
    """The disk is kept, unless the guard needs it otherwise. One-time spot cannot be stopped."""
    return "terminate" if order.first_boot or order.offer.spot else "stop"


def _quota(order: Order, code: str) -> str:
    offer = order.offer
    family = "P" if offer.id.startswith("p") else "G and VT"
    name = (
        f"All {family} Spot Instance Requests"
        if offer.spot
        else f"Running On-Demand {family} instances"
    )
    return (
        f"The AWS quota in {offer.region} does not allow {offer.id} ({code}); on a new account it "
        f'is often 0. In Service Quotas, raise "{name}" by {offer.cpus} vCPUs.'
    )
