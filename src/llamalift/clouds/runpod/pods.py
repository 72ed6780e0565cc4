"""Reading RunPod's record of a pod. A pod has no tags, so its variables stand in for them."""

from collections.abc import Mapping

from llamalift.clouds.answers import Row, text_of
from llamalift.clouds.protocol import TIME_TAG, ListedMachine, MachineState, Status
from llamalift.clouds.runpod.catalog import ANYWHERE, gpu_name, gpu_slug
from llamalift.values.catalog.gpus import MEMORY_MIB
from llamalift.values.machine import Address, Offer

_TAG_PREFIX = "llamalift-"
_VARIABLE_PREFIX = "LLAMALIFT_TAG_"
# A stop erases the container's disk, and the GPU goes to someone else.
_STATES: dict[str, MachineState] = {"EXITED": "remnant", "ERROR": "remnant", "TERMINATED": "gone"}
# USD an hour for each GB of a stopped pod's `persistent` mount. Its other disk is free then.
_STOPPED_DISK_PRICE = 0.20 / 730
_SETTLED_SECONDS = 60


def as_variables(tags: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that carry a launch's tags."""
    return {
        _VARIABLE_PREFIX + key.removeprefix(_TAG_PREFIX).upper(): value
        for key, value in tags.items()
    }


def read_status(pod: Row) -> Status:
    """Return a pod's status. It is RUNNING while its image is pulled, and has no port then."""
    detail = text_of(pod, "status").lower()
    state = _STATES.get(pod["status"], "booting")
    if state == "remnant":
        mount = (pod.get("mounts") or {}).get("persistent") or {}
        return Status(state, detail, price=mount.get("size", 0) * _STOPPED_DISK_PRICE)
    price = float(pod.get("cost") or 0) or None
    region = (pod.get("dataCenterId") or "").lower() or None
    if pod["status"] != "RUNNING":
        return Status(state, detail, price=price, region=region)
    direct = (pod["ssh"] or {}).get("direct")
    if not direct:
        return Status("booting", "waiting for its port", price=price, region=region)
    address = Address(host=text_of(direct, "host"), port=direct["port"], user="root")
    return Status("running", detail, address, price=price, region=region)


def may_be_failing(pod: Row) -> bool:
    """Return whether a pod has a host, and its container has not yet kept running there."""
    uptime = (pod.get("runtime") or {}).get("uptime") or 0
    return pod["status"] in ("STARTING", "RUNNING", "ERROR") and uptime < _SETTLED_SECONDS


def read_listed(pod: Row) -> ListedMachine:
    """Return a pod of the account's list. Other people's variables may hold secrets, and go."""
    # A lost launch is known by its tags alone, so one of llamalift's must show them.
    ours = str(pod.get("name")).startswith(_TAG_PREFIX)
    variables = pod["env"] if ours else (pod.get("env") or {})
    tags = {
        _TAG_PREFIX + name.removeprefix(_VARIABLE_PREFIX).lower(): str(value)
        for name, value in variables.items()
        if name.startswith(_VARIABLE_PREFIX)
    }
    status = read_status(pod)
    launched = tags.get(TIME_TAG, "")
    region = (pod.get("dataCenterId") or ANYWHERE).lower()
    return ListedMachine(
        id=text_of(pod, "id"),
        status=status,
        tags=tags,
        kind=(pod.get("gpu") or {}).get("id"),
        region=region,
        price=status.price,
        launched_at=int(launched) if launched.isdecimal() else None,
        offer=_rented_as(pod, region),
    )


def _rented_as(pod: Row, region: str) -> Offer | None:
    gpu = pod.get("gpu") or {}
    slug = gpu_slug(str(gpu.get("id")))
    if slug not in MEMORY_MIB or not pod.get("cost"):
        return None
    return Offer(
        cloud="runpod",
        id=gpu["id"],
        gpu=slug,
        gpu_name=gpu_name(gpu["id"]),
        gpus=gpu.get("count") or 1,
        gpu_mib=MEMORY_MIB[slug],
        price=pod["cost"],
        region=region,
        disk_gb=pod.get("disk"),
        cuda=pod.get("cudaVersion"),
        private_host=pod.get("cloud") == "COMMUNITY",
    )
