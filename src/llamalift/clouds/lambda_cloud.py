"""Lambda's Cloud API. Errors are told apart by their code: sold out is an HTTP 400."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote, urlencode

from llamalift.clouds import rest
from llamalift.clouds.answers import Row, UnreadableAnswer, as_rows, read_offers, reading, text_of
from llamalift.clouds.pacing import keep_to_rate
from llamalift.clouds.protocol import (
    TIME_TAG,
    CannotPay,
    Cloud,
    LaunchRequest,
    ListedMachine,
    MachineState,
    NoCloudAnswer,
    OverQuota,
    SoldOut,
    Status,
    VolumeInUse,
)
from llamalift.clouds.rest import ApiError
from llamalift.debug import log_swallowed, suppress
from llamalift.errors import BadInput
from llamalift.files import fingerprint
from llamalift.onhost.guard.settings import StopRequests
from llamalift.spec.sections.machine import MachineSpec
from llamalift.values.catalog.gpus import find_card, memory_mib
from llamalift.values.clouds import CloudInfo
from llamalift.values.machine import Address, Offer, Volume

_NAME = "Lambda"
# One request a second and one launch in twelve, with a little room for the network.
REQUEST_SECONDS = 1.05
LAUNCH_SECONDS = 12.5
# A launch needs the account's SSH keys three times, and each request waits its second.
KEYS_FRESH_SECONDS = 60
_LAUNCH = "/instance-operations/launch"
_TERMINATE = "/instance-operations/terminate"
_MISSING = ("global/object-does-not-exist", "global/not-found")
_STOPPED_BY = "llamalift guard: "
# The API tells no price. This is the rate in Lambda's page on billing, in USD a GiB and month.
_STORAGE_PRICE = 0.20
_STATES: dict[str, MachineState] = {
    "active": "running",
    "unhealthy": "running",
    "terminating": "stopping",
    "terminated": "gone",
    "preempted": "gone",
}
_SLUGS = {
    "rtx6000": "quadro-rtx-6000",
    "a6000": "rtx-a6000",
    "a100": "a100-pcie-40gb",
    "a100_sxm4": "a100-sxm-40gb",
    "a100_80gb_sxm4": "a100-sxm-80gb",
    "h100_pcie": "h100-pcie-80gb",
    "h100_sxm5": "h100-sxm-80gb",
    "b200_sxm6": "b200",
}
_listed_keys: dict[str, tuple[float, list[dict[str, str]]]] = {}
"""For each caller, when this process last listed the SSH keys, and what it got."""


class LambdaCloud(Cloud):
    """Lambda's client. The SSH key that it registers is the project's, and costs nothing."""

    volume_price_basis = f"Lambda bills only what it holds, at about ${_STORAGE_PRICE:.2f} a GiB"

    def __init__(self, info: CloudInfo, region: str | None = None) -> None:
        super().__init__(info, region)
        base = (os.environ.get("LAMBDA_API_URL") or "https://cloud.lambda.com").rstrip("/")
        self._base = f"{base.removesuffix('/api/v1')}/api/v1"

    def has_key(self) -> bool:
        """Return whether the key's variable is set."""
        return rest.has_key(self.info.key_name)

    def account(self) -> str:
        """Return digests of the key and of the ids of llamalift's SSH keys in its account.

        No call names the account itself.
        """
        keys = self._recall_ssh_keys() or self._list_ssh_keys()
        ids = [key["id"] for key in keys if key["name"].startswith("llamalift-")]
        return " ".join(map(fingerprint, [self._key(), *ids]))

    def offers(self, wanted: MachineSpec) -> list[Offer]:
        """Return an offer for each GPU type, in each region that has one free."""
        with reading(_NAME, "list of offers"):
            entries = list(self._call("GET", "/instance-types")["data"].values())
        return read_offers(_NAME, entries, _offers)

    def warnings(self, wanted: MachineSpec, ports: Sequence[int]) -> list[str]:
        """Warn that a public port has to be opened by hand."""
        if not ports:
            return []
        return [
            f"Lambda's firewall is the account's, so llamalift leaves it alone: open port "
            f"{ports[0]} in its console."
        ]

    def prepare(self, request: LaunchRequest) -> str:
        """Register the SSH key unless the account has it, and return its name there."""
        ours = request.public_key.split()[:2]

        def find_in(keys: list[dict[str, str]]) -> str | None:
            return next((k["name"] for k in keys if k["public_key"].split()[:2] == ours), None)

        def register() -> str:
            if name := find_in(self._recall_ssh_keys()) or find_in(self._list_ssh_keys()):
                return name
            body = {"name": f"llamalift-{fingerprint(ours)}", "public_key": request.public_key}
            self._call("POST", "/ssh-keys", body, repeatable=False)
            # Only now, since another replica may have listed the keys during the call.
            _listed_keys.pop(self._caller(), None)
            return body["name"]

        return rest.send_with_retries(register, repeatable=True)

    def launch(self, request: LaunchRequest, prepared: str) -> str:
        """Launch an instance, no sooner than the rate limit allows, and return its id."""
        offer = request.offer
        body = {
            "region_name": offer.region,
            "instance_type_name": offer.id,
            "ssh_key_names": [prepared],
            "name": f"llamalift-{request.label}"[:64],
            "image": _image(request),
            "tags": [{"key": key, "value": value} for key, value in request.tags.items()],
        }
        if request.volume:
            body["file_system_names"] = [request.volume.name]
        keep_to_rate(f"lambda-launch-{fingerprint(self._key())}", LAUNCH_SECONDS)
        try:
            answer = self._call("POST", _LAUNCH, body, repeatable=False)
        except ApiError as error:
            if error.code == "instance-operations/launch/insufficient-capacity":
                raise SoldOut(f"{offer} has just sold out.") from None
            if error.code == "global/quota-exceeded":
                raise OverQuota(
                    f"The Lambda account's quota does not allow {offer.id}. Stop another machine "
                    "there, or ask Lambda to raise the quota."
                ) from None
            raise
        with suppress(KeyError, IndexError, TypeError):
            return str(answer["data"]["instance_ids"][0])
        raise NoCloudAnswer("Lambda's answer to the launch names no machine.")

    def status(self, machine_id: str) -> Status | None:
        """Return an instance's status, or None if Lambda knows no such instance."""
        try:
            with reading(_NAME, "record of a machine"):
                return _status(self._call("GET", _path(machine_id))["data"])
        except ApiError as error:
            if error.code in _MISSING:
                return None
            raise

    def billing(self) -> list[ListedMachine]:
        """Return the instances that have not ended, in the order of their launch tags."""
        with reading(_NAME, "list of machines"):
            listed = {row["id"]: _listed(row) for row in self._instances()}.values()
        live = [each for each in listed if each.status.state != "gone"]
        return sorted(live, key=lambda each: each.launched_at or 0)

    def other_costs(self) -> list[str]:
        """Describe the account's file systems, but for the volumes of stacks."""
        names = [str(row.get("name")) for row in self._file_systems()]
        return [f"the file system {name}" for name in names if not name.startswith("llamalift-")]

    @reading(_NAME, "list of file systems")
    def volumes(self) -> list[Volume]:
        """Return the account's file systems, each at the price of what it holds."""
        return [_volume(row) for row in self._file_systems()]

    def quote_volume(self, offer: Offer, size_gb: int) -> float | None:
        """Return the price of holding that much. A file system has no size of its own."""
        return _storage_price(size_gb * 10**9)

    @reading(_NAME, "record of a file system")
    def create_volume(
        self, name: str, offer: Offer, size_gb: int, subnet: str | None = None
    ) -> Volume:
        """Make a file system in the offer's region."""
        body = {"name": name, "region": offer.region}
        return _volume(self._call("POST", "/filesystems", body, repeatable=False)["data"])

    def delete_volume(self, volume: Volume) -> None:
        """Delete a file system, unless it is gone already."""
        try:
            self._call("DELETE", f"/filesystems/{quote(volume.id, safe='')}")
        except ApiError as error:
            if error.code == "filesystems/filesystem-in-use":
                raise VolumeInUse(f"A machine still has the file system {volume.name}.") from None
            if error.code != "global/object-does-not-exist":
                raise
            log_swallowed(error)

    def stop(self, machine_id: str) -> None:
        """Terminate an instance, unless it is gone already."""
        try:
            self._call("POST", _TERMINATE, {"instance_ids": [machine_id]})
        except ApiError as error:
            if error.code not in _MISSING:
                raise
            log_swallowed(error)

    def self_stop(self, machine_id: str) -> StopRequests | None:
        """Return the requests by which a host gives its reason and terminates itself."""
        url = f"{self._base}{_path(machine_id)}"
        return {
            "headers": {**self._headers(), "User-Agent": rest.user_agent()},
            "check": url,
            # The name outlives the disk, so it can carry the reason.
            "tell": {"url": url, "field": "name", "prefix": _STOPPED_BY, "limit": 64},
            "stop": {"url": self._base + _TERMINATE, "body": {"instance_ids": [machine_id]}},
        }

    def _list_ssh_keys(self) -> list[dict[str, str]]:
        with reading(_NAME, "list of SSH keys"):
            rows = as_rows(self._call("GET", "/ssh-keys")["data"])
            keys = [
                {key: text_of(row, key) for key in ("id", "name", "public_key")} for row in rows
            ]
        _listed_keys[self._caller()] = (time.monotonic(), keys)
        return keys

    def _recall_ssh_keys(self) -> list[dict[str, str]]:
        """Return the keys that were listed a moment ago, or else none."""
        listed_at, keys = _listed_keys.get(self._caller(), (0, []))
        return keys if time.monotonic() - listed_at < KEYS_FRESH_SECONDS else []

    def _caller(self) -> str:
        return fingerprint([self._base, self._key()])

    @reading(_NAME, "list of file systems")
    def _file_systems(self) -> list[Row]:
        try:
            return as_rows(self._call("GET", "/filesystems")["data"])
        except ApiError as error:  # the path has had two spellings
            log_swallowed(error)
            return as_rows(self._call("GET", "/file-systems")["data"])

    def _instances(self) -> Iterator[Row]:
        # Asked for no page, the API gives them all. A token is followed should it come anyway.
        query = ""
        seen: set[str] = set()
        while query not in seen:
            seen.add(query)
            answer = self._call("GET", f"/instances{query}")
            yield from as_rows(answer["data"])
            if not (token := answer.get("page_token") or answer.get("next_page_token")):
                return
            query = f"?{urlencode({'page_token': token})}"
        raise UnreadableAnswer(_NAME, "list of machines", "its pages do not end")

    def _key(self) -> str:
        return rest.read_key(self.info.key_name, self.info.key_page)

    def _headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._key()}"}

    def _call(self, method: str, path: str, body: Any = None, *, repeatable: bool = True) -> Any:
        return rest.send_with_retries(lambda: self._send(method, path, body), repeatable=repeatable)

    def _send(self, method: str, path: str, body: Any) -> Any:
        # Made after the wait, it would delay this request, and the next would follow too soon.
        rest.shared_client()
        keep_to_rate(f"lambda-{fingerprint(self._key())}", REQUEST_SECONDS)
        status, answer = rest.send_request(_NAME, method, self._base + path, body, self._headers())
        if status == 401:
            raise BadInput(f"Lambda rejects {self.info.key_name}. Make a key {self.info.key_page}.")
        answer = answer if isinstance(answer, dict) else {}
        if status == 200 and "data" in answer:
            return answer
        if status == 200 and answer and "error" not in answer:
            raise UnreadableAnswer(_NAME, f"answer to {method} {path}", "it lacks 'data'")
        said = answer.get("error")
        if status == 405:
            raise ApiError(_NAME, None, {"message": f"it does not take {method} {path}"})
        if not isinstance(said, dict) or status >= 500 or _is_their_fault(said):
            raise rest.unusable_answer(_NAME, status)
        if said.get("code") in ("global/account-inactive", "global/invalid-address"):
            raise CannotPay(
                f"The Lambda account cannot rent ({said.get('message') or said['code']}). Check "
                "its payment method and billing address in Lambda's console."
            )
        if said.get("code") == "global/forbidden":
            raise BadInput(f"{self.info.key_name} may not {method} {path}. Use a key that may.")
        raise ApiError(_NAME, said.get("code"), said)


def _is_their_fault(error: dict[str, Any]) -> bool:
    """Return whether the code is of a failure within Lambda, whose HTTP status is not known."""
    return str(error.get("code")).startswith(("provider/", "global/internal-error"))


def _path(machine_id: str) -> str:
    return f"/instances/{quote(machine_id, safe='')}"


def _image(request: LaunchRequest) -> dict[str, str]:
    """Return the image to launch. One is always named, since the default is whatever is newest."""
    if named := request.wanted.image_on("lambda"):
        return {"family" if re.search(r"-\d\d-\d\d$", named) else "id": named}
    if request.offer.gpu == "v100":  # Lambda keeps a family of its own for this card
        return {"family": "lambda-stack-legacy-22-04"}
    return {"family": "lambda-stack-22-04" if request.offer.arm else "gpu-base-22-04"}


def _status(row: dict[str, Any]) -> Status:
    """Read a machine's status. Nothing else of the row is kept: it holds Jupyter's token."""
    detail = text_of(row, "status")
    name = str(row.get("name"))
    state = _STATES.get(detail)
    if state is None or (state == "running" and not row.get("ip")):
        return Status("booting", detail)
    if state != "running":
        reason = name.removeprefix(_STOPPED_BY) if name.startswith(_STOPPED_BY) else None
        return Status(state, detail, ended_by=reason)
    public, private = (
        Address(host=row[key], port=22, user="ubuntu") if row.get(key) else None
        for key in ("ip", "private_ip")
    )
    return Status(state, detail, public, private)


def _listed(row: Row) -> ListedMachine:
    kind = row.get("instance_type") or {}
    # A lost launch is known by its tags alone, so one of llamalift's must show them.
    ours = str(row.get("name")).startswith("llamalift-")
    pairs = as_rows(row["tags"]) if ours else (row.get("tags") or ())
    tags = {text_of(tag, "key"): str(tag["value"]) for tag in pairs}
    cents = kind.get("price_cents_per_hour")
    launched = tags.get(TIME_TAG, "")
    offers: list[Offer] = []
    # A machine of an odd type bills all the same.
    with suppress(UnreadableAnswer), reading(_NAME, "type of a machine"):
        offers = _offers(
            {"instance_type": kind, "regions_with_capacity_available": [row["region"]]}
        )
    return ListedMachine(
        id=text_of(row, "id"),
        status=_status(row),
        tags=tags,
        kind=kind.get("name"),
        region=(row.get("region") or {}).get("name"),
        price=cents / 100 if cents else None,
        launched_at=int(launched) if launched.isdecimal() else None,
        offer=offers[0] if offers else None,
    )


def _volume(row: Row) -> Volume:
    used = row.get("bytes_used")
    return Volume(
        cloud="lambda",
        id=text_of(row, "id"),
        name=text_of(row, "name"),
        region=text_of(row["region"], "name"),
        # Lambda counts the bytes only every few hours, so none does not mean free of charge.
        price=_storage_price(used) if used else None,
    )


def _storage_price(size: int) -> float:
    return round(size / 2**30 * _STORAGE_PRICE, 2)


def _offers(entry: Row) -> list[Offer]:
    kind = entry["instance_type"]
    regions = as_rows(entry["regions_with_capacity_available"])
    if not regions or kind["specs"]["gpus"] == 0:
        return []
    card = re.sub(r"^gpu_\d+x_", "", kind["name"])
    specs = kind["specs"]
    slug = _slug(card, kind["gpu_description"])
    architecture = kind.get("architecture")
    (nominal,) = re.findall(r"(\d+) ?GB", kind["gpu_description"])
    return [
        Offer(
            cloud="lambda",
            id=kind["name"],
            gpu=slug,
            gpu_name=kind["gpu_description"],
            gpus=specs["gpus"],
            gpu_mib=memory_mib(slug, int(nominal)),
            price=kind["price_cents_per_hour"] / 100,
            region=region["name"],
            cpus=specs["vcpus"],
            ram_gb=round(specs["memory_gib"] * 2**30 / 1e9),
            disk_gb=round(specs["storage_gib"] * 2**30 / 1e9),
            architecture=architecture if architecture in ("x86_64", "arm64") else None,
        )
        for region in regions
    ]


def _slug(card: str, description: str) -> str:
    """Name a type's GPU. Types gain suffixes, so a new one is known by its description."""
    if card in _SLUGS:
        return _SLUGS[card]
    return find_card(description) or card.replace("_", "-")
