"""EC2 behind the protocol."""

import json
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, TypeVar

from llamalift.clouds.aws import access, api, catalog, images, launch, prices
from llamalift.clouds.protocol import (
    STACK_TAG,
    Cloud,
    CloudRefusal,
    LaunchRequest,
    ListedMachine,
    OverQuota,
    Status,
)
from llamalift.clouds.rest import ApiError
from llamalift.clouds.shapes import UnknownShape, reading
from llamalift.errors import BadInput
from llamalift.files import fingerprint
from llamalift.spec.sections.machine import MachineSpec
from llamalift.storage import aws_session
from llamalift.values.catalog.gpus import is_named
from llamalift.values.machine import Address, Machine, Offer

T = TypeVar("T")

_STATES: dict[str, Literal["booting", "running", "paused", "stopping", "gone"]] = {
    "pending": "booting",
    "running": "running",
    "stopping": "paused",
    "stopped": "paused",
    "shutting-down": "stopping",
    "terminated": "gone",
}
_ENDED_BY = {"Client.InstanceInitiatedShutdown": "host", "Client.VolumeLimitExceeded": "quota"}
_NEEDS_GRID = (
    "needs NVIDIA's GRID driver, and the default image lacks it. Set machine.image to an Ubuntu "
    "AMI that has it"
)
_MISSING = ("InvalidInstanceID.NotFound", "InvalidInstanceID.Malformed")


class Aws(Cloud):
    """EC2's client. A machine's calls go to the region that it was opened with."""

    @property
    def _region(self) -> str:
        return self.region or api.home_region()

    def has_key(self) -> bool:
        return api.has_credentials()

    @reading("AWS", "account")
    def account(self) -> str:
        return fingerprint(api.call(self._region, "get_caller_identity")["Account"])

    @reading("AWS", "list of offers")
    def offers(self, wanted: MachineSpec) -> list[Offer]:
        """AWS tells of its stock only at the launch. With no credentials, this is the table."""
        regions = [name for name in wanted.region if api.is_region(name)]
        if wanted.region and not regions and wanted.clouds == ("aws",):
            raise BadInput(
                f"machine.region: AWS has no {wanted.region[0]}. Name one like us-east-1."
            )
        offers, lacks = [], {}
        for region in regions if wanted.region else [self._region]:
            kinds = _offered(region) if self.has_key() else list(catalog.TYPES)
            live = self._prices(region, kinds, spot=wanted.spot)
            for kind in kinds:
                if kind in catalog.SLICES and not wanted.image_on("aws"):
                    lacks[kind] = _NEEDS_GRID
                elif offer := catalog.offer(kind, region, live, spot=wanted.spot):
                    offers.append(offer)
                else:
                    lacks[kind] = _why_no_price(region, live)
        _require_named_gpu(wanted, offers, lacks)
        return offers

    @reading("AWS", "list of images")
    def image(self, offer: Offer, wanted: MachineSpec) -> str | None:
        return images.newest(offer.region)

    @reading("AWS", "list of subnets, images or security groups")
    def prepare(self, request: LaunchRequest) -> str:
        return json.dumps(launch.prepare(request))

    def launch(self, request: LaunchRequest, prepared: str) -> str:
        return launch.launch(request, json.loads(prepared))

    @reading("AWS", "record of a machine")
    def status(self, machine_id: str) -> Status | None:
        try:
            found = _instances(self._region, InstanceIds=[machine_id])
        except ApiError as error:
            if error.code in _MISSING:
                return None
            raise
        return _status(found[0]) if found else None

    @reading("AWS", "list of machines")
    def billing(self) -> list[ListedMachine]:
        """Those with a GPU, and ours. The account's other servers are no business of ours."""
        live = api.filters({"instance-state-name": [n for n, s in _STATES.items() if s != "gone"]})
        listed = self._in_regions(lambda r: [_listed(i, r) for i in _instances(r, Filters=live)])
        found = [e for e in listed if STACK_TAG in e.tags or re.match(r"(g|gr|p)\d", str(e.kind))]
        return sorted(found, key=lambda each: each.launched_at or 0)

    @reading("AWS", "list of disks")
    def other_costs(self) -> list[str]:
        def unattached(region: str) -> list[str]:
            idle = api.filters({"status": ["available"]})
            return [
                f"the unattached disk {disk['VolumeId']} in {region}, of {disk['Size']} GiB"
                for disk in api.rows(region, "describe_volumes", "Volumes", Filters=idle)
            ]

        return self._in_regions(unattached)

    def start(self, machine_id: str) -> None:
        try:
            api.call(self._region, "start_instances", InstanceIds=[machine_id])
        except ApiError as error:
            if str(error.code).endswith("LimitExceeded"):
                raise OverQuota(f"{error} Raise that quota in Service Quotas.") from None
            if error.code != "IncorrectInstanceState":  # it has not finished stopping
                raise

    def stop(self, machine_id: str) -> None:
        try:
            api.call(self._region, "terminate_instances", InstanceIds=[machine_id])
        except ApiError as error:
            if error.code not in _MISSING:
                raise

    @reading("AWS", "list of key pairs or security groups")
    def delete_prepared(self, label: str) -> None:
        access.remove(self._region, label)

    def self_stop(self, machine_id: str) -> dict[str, Any] | None:
        return None

    def why_unsuited(self, machine: Machine, wanted: MachineSpec) -> str | None:
        if machine.subnet != wanted.subnet:
            return f"it is in {machine.subnet or 'a default subnet'}"
        return super().why_unsuited(machine, wanted)

    def warnings(self, wanted: MachineSpec, ports: Sequence[int]) -> list[str]:
        if wanted.address == "public" and not wanted.allow_ssh_from:
            return ["On aws, SSH is open to every address. machine.allow_ssh_from narrows it."]
        return []

    def require_unattended_credentials(self) -> None:
        aws_session.refuse_mfa_profile(aws_session.open_session())

    def _prices(self, region: str, kinds: list[str], *, spot: bool) -> prices.Prices:
        if not self.has_key():
            return prices.Prices({}, failure="there are no AWS credentials")
        if not kinds:
            return prices.Prices({})
        return prices.spot(region, kinds) if spot else prices.on_demand(region, kinds)

    def _in_regions(self, read: Callable[[str], list[T]]) -> list[T]:
        if self.region:
            return read(self.region)
        home = self._region

        def where_allowed(region: str) -> list[T]:
            try:
                return read(region)
            except api.NotAllowed:
                # Organisations close the regions that they do not use.
                if region == home:
                    raise
                return []

        names = [each["RegionName"] for each in api.rows(home, "describe_regions", "Regions")]
        if not names:
            raise UnknownShape("AWS", "list of regions", "it is empty")
        with ThreadPoolExecutor(8) as pool:
            return [each for found in pool.map(where_allowed, names) for each in found]


def _instances(region: str, **wanted: Any) -> list[dict[str, Any]]:
    groups = api.rows(region, "describe_instances", "Reservations", **wanted)
    return [instance for group in groups for instance in group["Instances"]]


def _offered(region: str) -> list[str]:
    ours = api.filters({"instance-type": list(catalog.TYPES)})
    action, key = "describe_instance_type_offerings", "InstanceTypeOfferings"
    offered = {row["InstanceType"] for row in api.rows(region, action, key, Filters=ours)}
    return [kind for kind in catalog.TYPES if kind in offered]


def _why_no_price(region: str, live: prices.Prices) -> str:
    if live.failure:
        return f"has no known price, since {live.failure}. Mend that, or name another machine.gpu"
    return f"has no price in {region} by {live.basis}. Change machine.region, or machine.spot"


def _require_named_gpu(wanted: MachineSpec, offers: list[Offer], lacks: dict[str, str]) -> None:
    """Say why the stack's GPU is not offered, where that would otherwise read as sold out."""
    if any(is_named(offer.gpu, wanted.gpu) for offer in offers):
        return
    for kind, lack in lacks.items():
        if is_named(catalog.card(kind)[0], wanted.gpu):
            raise CloudRefusal(f"On AWS, {wanted.gpu} is {kind}, which {lack}.")


def _status(instance: dict[str, Any]) -> Status:
    name, why = instance["State"]["Name"], (instance.get("StateReason") or {}).get("Code")
    state = _STATES.get(name, "booting")
    if state in ("stopping", "gone"):
        return Status(state, f"{name}, {why}" if why else name, ended_by=_ENDED_BY.get(why or ""))
    if state != "running":
        return Status(state, name)
    public, private = (
        Address(host=instance[key], port=22, user="ubuntu") if instance.get(key) else None
        for key in ("PublicIpAddress", "PrivateIpAddress")
    )
    return Status(state, name, public, private)


def _listed(instance: dict[str, Any], region: str) -> ListedMachine:
    kind, status = instance["InstanceType"], _status(instance)
    spot = instance.get("InstanceLifecycle") == "spot"
    return ListedMachine(
        instance["InstanceId"],
        status,
        {tag["Key"]: tag["Value"] for tag in instance.get("Tags", ())},
        kind,
        region,
        None if status.state == "paused" else catalog.list_price(kind),
        instance["LaunchTime"].timestamp(),
        catalog.offer(kind, region, prices.Prices({}), spot=spot),
    )
