"""Vast's client. A launch has no token that makes it safe to repeat, so its label marks it."""

import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from urllib.parse import urlencode

from llamalift.clouds import rest
from llamalift.clouds.answers import Row, UnreadableAnswer, as_rows, read_offers, reading, text_of
from llamalift.clouds.container import FINGERPRINT_PREFIX, render_start_command
from llamalift.clouds.protocol import (
    CannotPay,
    Cloud,
    CloudRefusal,
    LaunchRequest,
    ListedMachine,
    Needs,
    SoldOut,
    Status,
)
from llamalift.clouds.vast.api import NAME, Refused, VastApi
from llamalift.clouds.vast.instances import (
    OFFER_TAG,
    TOKEN_TAG,
    read_listed,
    read_status,
    write_label,
)
from llamalift.clouds.vast.offers import DEFAULT_DISK_GB, make_query, read_offer
from llamalift.clouds.vast.quota import mark_stale, search_rows
from llamalift.debug import log_swallowed, suppress
from llamalift.errors import LlamaliftError
from llamalift.files import fingerprint
from llamalift.onhost.guard.settings import StopRequests
from llamalift.spec.sections.machine import MachineSpec
from llamalift.values.clouds import CloudInfo
from llamalift.values.machine import Machine, Offer

_ID_VARIABLE = "CONTAINER_ID"
_PAGE = 25
_LOG_TRIES = 20


class Vast(Cloud):
    """Vast's client. It registers nothing in the account: the start command holds the SSH key."""

    def __init__(self, info: CloudInfo, region: str | None = None) -> None:
        super().__init__(info, region)
        self._api = VastApi(info)

    def has_key(self) -> bool:
        """Return whether the key's variable is set, or Vast's own tool has saved one."""
        return self._api.has_key()

    def account(self) -> str:
        """Return a digest of the account's id."""
        with reading(NAME, "record of the account"):
            return fingerprint(text_of(self._api.call("GET", "/v0/users/current/"), "id"))

    def offers(self, wanted: MachineSpec) -> list[Offer]:
        """Return the first offers of the kind that the stack asks for, with a usual disk."""
        return self.search(wanted, Needs())

    def search(self, wanted: MachineSpec, needs: Needs) -> list[Offer]:
        """Return the first offers that meet the needs, priced with the disk that is needed."""
        names = self._gpu_names() if wanted.gpu != "auto" else []
        query = make_query(wanted, needs, names)
        rows = search_rows(self._api, query)
        if needs.gpu_mib and not rows:
            # With the largest there are, the planner can say what is lacking and what would fit.
            fewer = replace(needs, gpu_mib=0, ram_mib=0, largest_first=True)
            any_price = wanted.model_copy(update={"max_price": None})
            rows = search_rows(self._api, make_query(any_price, fewer, names))
        disk_gb = query["allocated_storage"]
        return read_offers(NAME, rows, lambda row: read_offer(row, wanted, disk_gb))

    def why_unsuited(self, machine: Machine, wanted: MachineSpec) -> str | None:
        """Also tell of a private host, if the stack has since come to ask for a data centre."""
        if wanted.tier == "datacenter" and machine.offer and machine.offer.private_host:
            return "its host is not a vetted data centre"
        return super().why_unsuited(machine, wanted)

    def warnings(self, wanted: MachineSpec, ports: Sequence[int]) -> list[str]:
        """Warn that a bid can be outbid."""
        if not wanted.spot:
            return []
        return [
            "On Vast a higher bid stops a spot machine without notice. Its disk then bills until "
            "`up`, `down` or `reap` removes it."
        ]

    def prepare(self, request: LaunchRequest) -> str:
        """Make nothing, since a launch needs nothing beforehand."""
        return ""

    def launch(self, request: LaunchRequest, prepared: str) -> str:
        """Rent the offer, and return the instance's id."""
        offer = request.offer
        try:
            answer = self._api.call(
                "PUT", f"/v0/asks/{offer.id}/", self._launch_body(request), kind="create"
            )
        except Refused as refusal:
            if refusal.instance_id and not self._try_to_destroy(str(refusal.instance_id)):
                # It lies stopped and bills. As the launch's machine it is recorded, and stopped.
                return str(refusal.instance_id)
            raise _explain(refusal, offer) from None
        finally:
            mark_stale(self._api)
        with reading(NAME, "answer to the launch"):
            return text_of(answer, "new_contract")

    def status(self, machine_id: str) -> Status | None:
        """Return an instance's status, or None if Vast knows no such instance."""
        if not machine_id.isdecimal():
            return None
        try:
            answer = self._api.call("GET", _path(machine_id), kind="show")
        except Refused as refusal:
            if refusal.mentions("no_such_instance"):
                return None
            raise
        with reading(NAME, "record of a machine"):
            return None if answer["instances"] is None else read_status(answer["instances"])

    def billing(self) -> list[ListedMachine]:
        """Return all the account's instances, since a stopped one bills too."""
        with reading(NAME, "list of machines"):
            listed = {row["id"]: read_listed(row) for row in self._instances()}
            return sorted(listed.values(), key=lambda each: each.launched_at or 0)

    def stop(self, machine_id: str) -> None:
        """Destroy an instance with its disk, unless it is gone already."""
        if not machine_id.isdecimal():
            return
        try:
            self._api.call("DELETE", _path(machine_id), kind="destroy")
        except Refused as refusal:
            if not refusal.mentions("no_such_instance", "not_found"):
                raise
            log_swallowed(refusal)
        mark_stale(self._api)

    def self_stop(self, machine_id: str) -> StopRequests:
        """Return the requests by which an instance destroys itself, with its own key."""
        url = self._api.base + _path(machine_id)
        return {
            "headers": {"User-Agent": rest.user_agent()},
            "key_variable": "CONTAINER_API_KEY",
            "check": url,
            "stop": {"url": url, "method": "DELETE"},
        }

    def host_key_fingerprint(self, machine_id: str) -> str | None:
        """Return the last fingerprint in the instance's log."""
        path = f"/v0/instances/request_logs/{machine_id}/"
        with reading(NAME, "answer to a request for the log"):
            url = text_of(self._api.call("PUT", path, {"tail": "1000"}), "result_url")
        # The host uploads the log to another server, which must not be sent the key.
        for _ in range(_LOG_TRIES):
            response = rest.send_raw(NAME, "GET", url, None, {})
            if response.status_code == 200:
                found = re.findall(rf"{FINGERPRINT_PREFIX}(SHA256:\S+)", response.text)
                return found[-1] if found else None
            time.sleep(0.5)
        return None

    def _launch_body(self, request: LaunchRequest) -> Row:
        offer = request.offer
        script = render_start_command(request, self.self_stop(f"${_ID_VARIABLE}"), _ID_VARIABLE)
        body = {
            "client_id": "me",
            "image": request.image,
            "disk": offer.disk_gb or DEFAULT_DISK_GB,
            "label": write_label({**request.tags, TOKEN_TAG: request.token, OFFER_TAG: offer.id}),
            # With any other type, Vast replaces the entry point and rewrites authorized_keys.
            "runtype": "args",
            "onstart": "/bin/sh",
            "args": ["-c", script],
            "env": {"-p 22:22": "1"},
            "user": "root",
            "cancel_unavail": True,
        }
        # A price is no ceiling: it makes the rental interruptible.
        return {**body, "price": offer.bid} if offer.bid else body

    def _try_to_destroy(self, machine_id: str) -> bool:
        """Return whether Vast confirms it. "Not found" does not, since a new one may lag."""
        with suppress(LlamaliftError):
            self._api.call("DELETE", _path(machine_id), kind="destroy")
            return True
        return False

    def _instances(self) -> Iterator[Row]:
        query = {"limit": str(_PAGE)}
        seen: set[str] = set()
        while True:
            answer = self._api.call("GET", f"/v1/instances/?{urlencode(query)}", kind="list")
            yield from as_rows(answer["instances"])
            if not (token := answer.get("next_token")):
                return
            if token in seen:
                raise UnreadableAnswer(NAME, "list of machines", "its pages do not end")
            seen.add(token)
            query["after_token"] = token

    def _gpu_names(self) -> list[str]:
        """Return Vast's names for cards, since a search takes no other spelling."""

        def ask() -> Row:
            return self._api.ask_market("GET", "/v0/gpu_names/unique/").body

        with reading(NAME, "list of GPUs"):
            names = rest.send_with_retries(ask, repeatable=True)["gpu_names"]
            return [name.strip() for name in names if name]


def _path(machine_id: str) -> str:
    return f"/v0/instances/{machine_id}/"


def _explain(refusal: Refused, offer: Offer) -> CloudRefusal:
    """Return a launch's refusal as the kind that tells whether another offer may do."""
    if refusal.mentions("insufficient_credit"):
        return CannotPay(
            "The Vast account lacks credit.", remedy="Add some on the billing page of its console."
        )
    if refusal.mentions("no_such_ask", "GPU conflict"):
        return SoldOut(f"{offer} has just sold out.")
    if offer.bid and (refusal.instance_id or refusal.mentions("invalid_price")):
        return SoldOut(f"The bid for {offer} is too low by now.")
    if refusal.instance_id:
        return SoldOut(f"{offer} could not be started ({refusal.said}).")
    return refusal
