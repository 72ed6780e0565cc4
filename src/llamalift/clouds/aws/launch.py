"""Launching one instance, in the first zone that has one."""

from typing import Any

from llamalift.clouds.answers import reading
from llamalift.clouds.aws import access, api, images, volumes
from llamalift.clouds.aws.refusals import account_refusal
from llamalift.clouds.protocol import LaunchRequest, SoldOut
from llamalift.clouds.rest import ApiError
from llamalift.debug import log_swallowed
from llamalift.files import fingerprint

_NOT_IN_ZONE = (*api.NO_CAPACITY, "Unsupported", "InsufficientFreeAddressesInSubnet")


def prepare(request: LaunchRequest) -> dict[str, Any]:
    """Make what a launch needs, and return its disk, security group and subnets.

    A running machine gets its firewall's rules, and what a power-off does, brought up to date.
    """
    region = request.offer.region
    subnets = access.subnets(region, request.wanted.subnet)
    if request.volume and not request.machine_id:
        subnets = volumes.subnets_beside(request.volume, subnets)
        volumes.require_free(request.volume)
    disk = None
    if request.image:
        disk = images.disk(region, request.image, request.offer.disk_gb or 0)
    access.import_key(request)
    if request.machine_id and not request.offer.spot:
        api.call(
            region,
            "modify_instance_attribute",
            InstanceId=request.machine_id,
            InstanceInitiatedShutdownBehavior={"Value": _on_power_off(request)},
        )
    return {
        "disk": disk,
        "group": access.ready_group(request, subnets[0]["VpcId"]),
        "subnets": [subnet["SubnetId"] for subnet in subnets],
    }


def launch(request: LaunchRequest, prepared: dict[str, Any]) -> str:
    """Try each prepared subnet in turn, and return the id of the instance that one of them took."""
    offer = request.offer
    for subnet in prepared["subnets"]:
        try:
            return _run(offer.region, _launch_arguments(request, prepared, subnet))
        except ApiError as error:
            # Only a definite no leads on: a client token holds for just one zone.
            if error.code in _NOT_IN_ZONE:
                log_swallowed(error)
                continue
            raise (account_refusal(offer, error) or error) from None
    zones = "its subnet's zone" if request.wanted.subnet else "every zone"
    if request.volume:
        zones = f"{request.volume.zone}, where its volume is"
    raise SoldOut(f"{offer} is sold out in {zones}.")


def _run(region: str, arguments: dict[str, Any]) -> str:
    answer = access.once_visible(
        lambda: api.call(region, "run_instances", repeatable=False, **arguments)
    )
    with reading("AWS", "answer to the launch"):
        return str(answer["Instances"][0]["InstanceId"])


def _launch_arguments(
    request: LaunchRequest, prepared: dict[str, Any], subnet: str
) -> dict[str, Any]:
    interface = {"DeviceIndex": 0, "SubnetId": subnet, "Groups": [prepared["group"]]}
    # A private machine gets what its subnet gives, which may be its only way out.
    if request.wanted.address == "public":
        interface["AssociatePublicIpAddress"] = True
    tags = {"Name": f"llamalift-{request.label}", **request.tags}
    arguments = {
        "ImageId": request.image,
        "InstanceType": request.offer.id,
        "MinCount": 1,
        "MaxCount": 1,
        "ClientToken": fingerprint([request.token, subnet], 64),
        "KeyName": access.key_name(request),
        "NetworkInterfaces": [{**interface, "DeleteOnTermination": True}],
        "BlockDeviceMappings": [prepared["disk"]],
        "MetadataOptions": {"HttpTokens": "required", "HttpPutResponseHopLimit": 1},
        "InstanceInitiatedShutdownBehavior": _on_power_off(request),
        "TagSpecifications": api.tagged(tags, "instance", "volume"),
    }
    if request.first_boot:
        arguments["UserData"] = request.first_boot
    if request.offer.spot:
        once = {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"}
        arguments["InstanceMarketOptions"] = {"MarketType": "spot", "SpotOptions": once}
    return arguments


def _on_power_off(request: LaunchRequest) -> str:
    """Return what a power-off does to the instance.

    The disk is kept, unless the guard needs it otherwise. One-time spot cannot be stopped.
    """
    return "terminate" if request.first_boot or request.offer.spot else "stop"
