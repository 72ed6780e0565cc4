"""EBS volumes that outlive an instance."""

import secrets
from typing import Any

from llamalift.clouds.aws import access, api
from llamalift.clouds.aws.images import DISK_MB_A_SECOND
from llamalift.clouds.aws.refusals import account_refusal
from llamalift.clouds.protocol import CloudRefusal, SoldOut, VolumeInUse
from llamalift.clouds.rest import ApiError
from llamalift.debug import log_swallowed
from llamalift.errors import BadInput
from llamalift.values.machine import Offer, Volume

NAME_TAG = "llamalift-volume"
_LARGEST_GIB = 65536
# USD a month in us-east-1. gp3's first 125 MB/s are free.
_GIB_PRICE = 0.08
_THROUGHPUT_PRICE = 0.04 * (DISK_MB_A_SECOND - 125)
PRICE_BASIS = (
    f"us-east-1's ${_GIB_PRICE:.2f} a GB, and ${_THROUGHPUT_PRICE:.2f} for {DISK_MB_A_SECOND} MB/s"
)
_MISSING = "InvalidVolume.NotFound"
_LIVE = ("creating", "available", "in-use", "error")


def quote(size_gb: int) -> float:
    """Return USD a month for a volume of that size, with its throughput."""
    if size_gb > _LARGEST_GIB:
        raise BadInput(
            f"A volume on aws holds at most {_LARGEST_GIB:,} GB.", remedy="Lower machine.volume."
        )
    return _price(size_gb)


def list_in(region: str) -> list[Volume]:
    """Return the region's volumes that `create` has made, for whichever project."""
    wanted = {"tag-key": [NAME_TAG], "status": list(_LIVE)}
    return [_read(row, region) for row in _describe(region, wanted)]


def create(name: str, offer: Offer, size_gb: int, subnet: str | None) -> Volume:
    """Make an encrypted gp3 volume in a zone where the offer can be launched."""
    zone = _choose_zone(offer, subnet)
    try:
        # The token makes it safe to send again.
        row = api.call(
            offer.region,
            "create_volume",
            AvailabilityZone=zone,
            Size=size_gb,
            VolumeType="gp3",
            Throughput=DISK_MB_A_SECOND,
            Encrypted=True,
            ClientToken=secrets.token_hex(16),
            TagSpecifications=api.tagged({"Name": name, NAME_TAG: name}, "volume"),
        )
    except ApiError as error:
        raise (account_refusal(offer, error) or error) from None
    return _read({**row, "Tags": [{"Key": NAME_TAG, "Value": name}]}, offer.region)


def delete(volume: Volume) -> None:
    """Delete a volume, unless it is gone or going."""
    try:
        api.call(volume.region, "delete_volume", VolumeId=volume.id)
    except ApiError as error:
        if error.code == "VolumeInUse":
            raise VolumeInUse(f"The volume {volume.id} is still attached to a machine.") from None
        if error.code not in (_MISSING, "IncorrectState") or _find(volume):
            raise
        log_swallowed(error)


def subnets_beside(volume: Volume, subnets: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return those of the subnets in which an instance can have the volume."""
    beside = [each for each in subnets if each["AvailabilityZone"] == volume.zone]
    if not beside:
        raise BadInput(
            f"The volume {volume.id} is in {volume.zone}, and {subnets[0]['SubnetId']} is in "
            f"{subnets[0]['AvailabilityZone']}.",
            remedy=f"Set machine.subnet to one in {volume.zone}, or delete the volume with "
            "`llamalift down --purge`.",
        )
    return beside


def require_free(volume: Volume) -> None:
    """Raise if another instance has the volume, unless that is ending and so will let go of it."""
    holders = [each["InstanceId"] for each in (_find(volume) or {}).get("Attachments", ())]
    if not holders:
        return
    staying = ["pending", "running", "stopping", "stopped"]
    wanted = api.filters({"instance-id": holders, "instance-state-name": staying})
    if list(api.rows(volume.region, "describe_instances", "Reservations", Filters=wanted)):
        raise VolumeInUse(
            f"The volume {volume.id} is attached to {holders[0]}, and can serve only one machine.",
            remedy="Terminate that instance, or detach the volume from it.",
        )


def attach(volume: Volume, instance: str) -> bool:
    """Ask for the volume to be attached to the instance, and return whether it is."""
    row = _find(volume)
    # A new one may not be listed yet.
    if row is None or row["State"] == "creating":
        return False
    if row["State"] == "error":
        raise CloudRefusal(
            f"AWS says that the volume {volume.id} has failed.",
            remedy="Delete it with `llamalift down --purge`.",
        )
    if row["State"] == "in-use":
        ours = [each for each in row["Attachments"] if each["InstanceId"] == instance]
        return any(each["State"] == "attached" for each in ours)
    try:
        # A volume that is attached after the launch is not deleted with its instance. The host
        # ignores the device's name, which only has to be free in the image.
        api.call(
            volume.region,
            "attach_volume",
            VolumeId=volume.id,
            InstanceId=instance,
            Device="/dev/sdz",
        )
    except ApiError as error:
        if error.code not in ("VolumeInUse", "IncorrectState", _MISSING):
            raise
        log_swallowed(error)
    return False


def _choose_zone(offer: Offer, subnet: str | None) -> str:
    """Return a zone that has the offer's type, at random, so that a next try may find stock."""
    usable = {each["AvailabilityZone"] for each in access.subnets(offer.region, subnet)}
    rows = api.rows(
        offer.region,
        "describe_instance_type_offerings",
        "InstanceTypeOfferings",
        LocationType="availability-zone",
        Filters=api.filters({"instance-type": [offer.id]}),
    )
    zones = sorted(usable & {row["Location"] for row in rows})
    if not zones:
        raise SoldOut(f"{offer} is not offered in {' or '.join(sorted(usable))}.")
    return str(secrets.choice(zones))


def _describe(region: str, wanted: dict[str, list[str]]) -> list[dict[str, Any]]:
    return list(api.rows(region, "describe_volumes", "Volumes", Filters=api.filters(wanted)))


def _find(volume: Volume) -> dict[str, Any] | None:
    found = _describe(volume.region, {"volume-id": [volume.id], "status": list(_LIVE)})
    return found[0] if found else None


def _price(size_gb: int) -> float:
    return round(size_gb * _GIB_PRICE + _THROUGHPUT_PRICE, 2)


def _read(row: dict[str, Any], region: str) -> Volume:
    return Volume(
        cloud="aws",
        id=row["VolumeId"],
        name={tag["Key"]: tag["Value"] for tag in row["Tags"]}[NAME_TAG],
        region=region,
        size_gb=row["Size"],
        price=_price(row["Size"]),
        zone=row["AvailabilityZone"],
    )
