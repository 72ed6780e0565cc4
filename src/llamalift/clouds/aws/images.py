"""The image that a machine starts from, and its disk."""

import math
from typing import Any

from llamalift.clouds.aws import api
from llamalift.clouds.rest import ApiError
from llamalift.errors import BadInput

_NAME = "Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 22.04) *"
# Anyone may publish an image of that name.
_OWNERS = ["amazon", "898082745236"]
# gp3's default of 125 MB/s would hold the model's download and its load far below the link.
DISK_MB_A_SECOND = 500


def newest(region: str) -> str:
    """Return the id of the region's newest Deep Learning image."""
    wanted = api.filters({"name": [_NAME], "architecture": ["x86_64"], "state": ["available"]})
    found = list(api.rows(region, "describe_images", "Images", Owners=_OWNERS, Filters=wanted))
    if not found:
        raise BadInput(
            f"AWS lists no {_NAME.rstrip(' *')} in {region}. Choose another machine.region, or set "
            "machine.image to an Ubuntu AMI with the NVIDIA driver."
        )
    return str(max(found, key=lambda image: (image["Name"], image["CreationDate"]))["ImageId"])


def disk(region: str, image_id: str, extra_gb: float) -> dict[str, Any]:
    """Return the root disk: the image's own size, which may be nearly full, and `extra_gb` more."""
    try:
        found = api.call(region, "describe_images", ImageIds=[image_id])["Images"]
    except ApiError as error:
        if not str(error.code).startswith("InvalidAMIID"):
            raise
        found = []
    if not found:
        raise BadInput(
            f"AWS has no image {image_id} in {region}. Correct machine.image; or, if the lock file "
            "names it, run `llamalift lock` to take the newest."
        )
    device = found[0]["RootDeviceName"]
    roots = [each for each in found[0]["BlockDeviceMappings"] if each["DeviceName"] == device]
    volume = {
        "VolumeSize": sum(root["Ebs"]["VolumeSize"] for root in roots) + math.ceil(extra_gb),
        "VolumeType": "gp3",
        "Throughput": DISK_MB_A_SECOND,
        "Encrypted": True,
        "DeleteOnTermination": True,
    }
    return {"DeviceName": device, "Ebs": volume}
