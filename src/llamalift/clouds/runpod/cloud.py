"""RunPod's client. A machine there is a pod: a container on a shared host."""

import re
from dataclasses import replace
from functools import cached_property
from typing import Any
from urllib.parse import quote

from llamalift.clouds import rest
from llamalift.clouds.answers import Row, as_rows, reading, text_of
from llamalift.clouds.container import FINGERPRINT_PREFIX, render_start_command
from llamalift.clouds.protocol import (
    AccountRefusal,
    Cloud,
    LaunchRequest,
    ListedMachine,
    Needs,
    SoldOut,
    Status,
    VolumeInUse,
)
from llamalift.clouds.rest import ApiError
from llamalift.clouds.runpod import catalog, logs, pods
from llamalift.clouds.runpod.api import BAD_REQUEST, CONFLICT, FORBIDDEN, NAME, NOT_FOUND, RunPodApi
from llamalift.debug import log_swallowed
from llamalift.errors import BadInput
from llamalift.files import fingerprint
from llamalift.onhost.guard.settings import StopRequests
from llamalift.spec.sections.machine import MachineSpec
from llamalift.values.clouds import CloudInfo
from llamalift.values.machine import Machine, Offer, Volume

_ID_VARIABLE = "RUNPOD_POD_ID"
_VOLUMES = "/network-volumes"
_SMALLEST_VOLUME_GB, _LARGEST_VOLUME_GB = 10, 4096
# Only its words tell that a launch is sold out, and not against some rule.
_SOLD_OUT = re.compile(r"(?i)\bno\b.*\binstances\b.*\bavailable|does not have the resources")


class RunPod(Cloud):
    """RunPod's client. It leaves nothing in the account but pods and volumes."""

    def __init__(self, info: CloudInfo, region: str | None = None) -> None:
        super().__init__(info, region)
        self._api = RunPodApi(info)

    def has_key(self) -> bool:
        """Return whether the key's variable is set."""
        return rest.has_key(self.info.key_name)

    def account(self) -> str:
        """Try the key, and return a digest of it. No call names the account."""
        with reading(NAME, "list of machines"):
            as_rows(self._api.get("/pods", limit=1)["pods"])
        return fingerprint(self._api.key())

    def offers(self, wanted: MachineSpec) -> list[Offer]:
        """Return what the stack's tiers have in stock, in each data centre."""
        return self.search(wanted, Needs())

    def search(self, wanted: MachineSpec, needs: Needs) -> list[Offer]:
        """Return the stock whose drivers are new enough. Only RunPod knows where that stands."""
        return catalog.list_offers(self._api, wanted, needs.cuda)

    def why_unsuited(self, machine: Machine, wanted: MachineSpec) -> str | None:
        """Also hold a pod of the Community Cloud against a stack that no longer allows one."""
        if machine.offer and machine.offer.private_host and wanted.tier != "any":
            return "it is on RunPod's Community Cloud"
        return super().why_unsuited(machine, wanted)

    def prepare(self, request: LaunchRequest) -> str:
        """Do nothing, since the start command holds the SSH key."""
        return ""

    def launch(self, request: LaunchRequest, prepared: str) -> str:
        """Make a pod, and return its id."""
        offer = request.offer
        try:
            answer = self._api.call("POST", "/pods", self._pod(request), repeatable=False)
        except ApiError as error:
            if error.code == BAD_REQUEST and _SOLD_OUT.search(error.said):
                raise SoldOut(f"{offer} has just sold out.") from None
            if error.code not in (BAD_REQUEST, FORBIDDEN):
                raise
            # Another GPU or tier may be allowed, but waiting for this one will not help.
            check_key = f"Check that {self.info.key_name} has all permissions."
            raise AccountRefusal(
                f"RunPod refuses to rent {offer.gpu_name}: {error.said}.",
                covers=lambda each: (each.id, each.private_host) == (offer.id, offer.private_host),
                remedy=check_key if error.code == FORBIDDEN else "",
            ) from None
        with reading(NAME, "answer to the launch"):
            return text_of(answer, "id")

    def status(self, machine_id: str) -> Status | None:
        """Return a pod's status. While its container is young, its log may show a fault."""
        path = _path(machine_id)
        try:
            pod = self._api.get(path)
        except ApiError as error:
            if error.code == NOT_FOUND:
                return None
            raise
        with reading(NAME, "record of a machine"):
            status = pods.read_status(pod)
            if not pods.may_be_failing(pod):
                return status
        return replace(status, fault=logs.find_fault(logs.read_log(self._api, path, "system")))

    def host_key_fingerprint(self, machine_id: str) -> str | None:
        """Return the fingerprint that the start command printed last."""
        for line in reversed(logs.read_log(self._api, _path(machine_id), "container")):
            if line.text.startswith(FINGERPRINT_PREFIX):
                return line.text.removeprefix(FINGERPRINT_PREFIX).strip()
        return None

    def billing(self) -> list[ListedMachine]:
        """Return the account's pods, the stopped ones too."""
        with reading(NAME, "list of machines"):
            listed = {pod["id"]: pods.read_listed(pod) for pod in self._api.pods()}
        return [each for each in reversed(listed.values()) if each.status.state != "gone"]

    def stop(self, machine_id: str) -> None:
        """Delete a pod, unless it is gone already."""
        self._delete(_path(machine_id))

    def self_stop(self, machine_id: str) -> StopRequests:
        """Return the requests by which a pod ends itself, with the key that RunPod gives it."""
        return self._stop_requests(_path(machine_id))

    def volumes(self) -> list[Volume]:
        """Return the account's network volumes."""
        with reading(NAME, "list of volumes"):
            return [_read_volume(row) for row in as_rows(self._api.get(_VOLUMES)["networkVolumes"])]

    def other_costs(self) -> list[str]:
        """Describe the network volumes that llamalift did not make."""
        others = [each for each in self.volumes() if not each.name.startswith("llamalift-")]
        return [f"the network volume {each.name}" for each in others]

    def quote_volume(self, offer: Offer, size_gb: int) -> float | None:
        """Return a network volume's price. Only some Secure data centres have such volumes."""
        if size_gb > _LARGEST_VOLUME_GB:
            raise BadInput(
                f"A RunPod volume holds at most {_LARGEST_VOLUME_GB} GB, not {size_gb}.",
                remedy="Make machine.volume smaller.",
            )
        if offer.private_host or offer.region not in self._regions_with_volumes:
            return None
        return _volume_price(max(size_gb, _SMALLEST_VOLUME_GB))

    def create_volume(
        self, name: str, offer: Offer, size_gb: int, subnet: str | None = None
    ) -> Volume:
        """Make a network volume in the offer's data centre."""
        size_gb = max(size_gb, _SMALLEST_VOLUME_GB)
        body = {"name": name, "size": size_gb, "dataCenter": offer.region.upper()}
        with reading(NAME, "record of a volume"):
            return _read_volume(self._api.call("POST", _VOLUMES, body, repeatable=False))

    def delete_volume(self, volume: Volume) -> None:
        """Delete a network volume, unless it is gone already."""
        try:
            self._delete(f"{_VOLUMES}/{quote(volume.id, safe='')}")
        except ApiError as error:
            if error.code in (BAD_REQUEST, CONFLICT):
                raise VolumeInUse(str(error)) from None
            raise

    @cached_property
    def _regions_with_volumes(self) -> set[str]:
        with reading(NAME, "list of data centres"):
            rows = as_rows(self._api.get("/catalog/datacenters")["dataCenters"])
            return {text_of(row, "id").lower() for row in rows if row["networkVolumeTypes"]}

    def _pod(self, request: LaunchRequest) -> dict[str, Any]:
        """Return a launch's body. Whoever may read the account's pods sees all of it."""
        offer = request.offer
        assert offer.disk_gb is not None
        assert request.image is not None
        stop = self._stop_requests(f"/pods/${_ID_VARIABLE}")
        body: dict[str, Any] = {
            "name": f"llamalift-{request.label[:32]}-{request.token[:16]}",
            "image": request.image,
            "gpu": {"id": offer.id, "count": offer.gpus},
            "cloud": "COMMUNITY" if offer.private_host else "SECURE",
            "disk": round(offer.disk_gb),
            "entrypoint": ["/bin/sh", "-c"],
            "cmd": [render_start_command(request, stop, _ID_VARIABLE)],
            "env": pods.as_variables(request.tags),
            "ports": ["22/tcp"],
        }
        if request.cuda:
            body["gpu"]["minCudaVersion"] = request.cuda
        if offer.region != catalog.ANYWHERE:
            # Lower case is accepted, and then not heeded.
            body["dataCenterIds"] = [offer.region.upper()]
        if request.volume:
            mount = {"volumeId": request.volume.id, "path": self.info.volume_folder}
            body["mounts"] = {"network": [mount]}
        return body

    def _stop_requests(self, path: str) -> StopRequests:
        # Some pods' keys may only stop them, and a read is no test of what a key may do.
        url = self._api.base + path
        return {
            "headers": {"User-Agent": rest.user_agent()},
            "key_variable": "RUNPOD_API_KEY",
            "stop": {"url": url, "method": "DELETE"},
            "otherwise": {"url": f"{url}/action", "body": {"action": "stop"}},
        }

    def _delete(self, path: str) -> None:
        try:
            self._api.call("DELETE", path)
        except ApiError as error:
            if error.code != NOT_FOUND:
                raise
            log_swallowed(error)


def _path(machine_id: str) -> str:
    return f"/pods/{quote(machine_id, safe='')}"


def _read_volume(row: Row) -> Volume:
    return Volume(
        cloud="runpod",
        id=text_of(row, "id"),
        name=str(row["name"]),
        region=text_of(row, "dataCenter").lower(),
        size_gb=row["size"],
        price=_volume_price(row["size"]),
    )


def _volume_price(size_gb: int) -> float:
    """Return USD a month by RunPod's price list, since no call tells. Past 1 TB a GB costs less."""
    return round(0.07 * min(size_gb, 1000) + 0.05 * max(size_gb - 1000, 0), 2)
