"""QuantaCloud's REST API.

Its fields are known from a third-party client, not from the vendor, so only those that a
decision rests on are required, and errors are told apart by their code, not their HTTP status.
"""

import base64
import hashlib
import itertools
import os
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from llamalift.clouds import rest
from llamalift.clouds.answers import Row, UnreadableAnswer, as_rows, read_offers, reading, text_of
from llamalift.clouds.protocol import (
    CannotPay,
    Cloud,
    LaunchRequest,
    ListedMachine,
    MachineState,
    NoCloudAnswer,
    SoldOut,
    Status,
)
from llamalift.clouds.rest import ApiError
from llamalift.debug import log_swallowed
from llamalift.errors import BadInput
from llamalift.files import fingerprint
from llamalift.onhost.guard.settings import StopRequests
from llamalift.spec.sections.machine import MachineSpec
from llamalift.values.catalog.gpus import memory_mib
from llamalift.values.clouds import CloudInfo
from llamalift.values.machine import Address, Offer

_NAME = "QuantaCloud"
_SSH_KEYS = "/users/me/ssh-keys"
_PAGE = 100
_STATES: dict[str, MachineState] = {
    "active": "running",
    "stopping": "stopping",
    "terminated": "gone",
    "failed": "gone",
    "interrupted": "gone",
}


class QuantaCloud(Cloud):
    """QuantaCloud's client. The SSH key that it registers is the project's, and stays for good."""

    def __init__(self, info: CloudInfo, region: str | None = None) -> None:
        super().__init__(info, region)
        base = os.environ.get("QUANTACLOUD_API_URL") or "https://core.quantacloud.net/api/v1"
        self._base = base.rstrip("/")

    def has_key(self) -> bool:
        """Return whether the key's variable is set."""
        return rest.has_key(self.info.key_name)

    def account(self) -> str:
        """Return a digest of the account's id."""
        account = self._call("GET", "/account")
        with reading(_NAME, "account"):
            named = account.get("id") or account.get("email")
        # A digest, so that state holds no address of the user's. An answer that names no account
        # must not make all accounts one, so the key then stands for it.
        return fingerprint(named or self._headers())

    def offers(self, wanted: MachineSpec) -> list[Offer]:
        """Return the available offers, which anyone may read without a key."""
        with reading(_NAME, "list of offers"):
            rows = list(self._pages("/offers", "offers", keyed=False))
        return read_offers(_NAME, rows, _offers)

    def prepare(self, request: LaunchRequest) -> str:
        """Register the SSH key unless the account has it, and return its id there."""
        digest = hashlib.sha256(base64.b64decode(request.public_key.split()[1])).digest()
        ours = f"SHA256:{base64.b64encode(digest).decode().rstrip('=')}"

        def register() -> str:
            # No call deletes a key, so each is registered only once.
            for key in as_rows(self._call("GET", _SSH_KEYS)):
                # A managed key is QuantaCloud's own, and need not show one.
                shown = key.get("fingerprint") if key.get("managed") else key["fingerprint"]
                if str(shown).rstrip("=") == ours:
                    return text_of(key, "id")
            body = {"name": f"llamalift-{digest.hex()[:8]}", "publicKey": request.public_key}
            return text_of(self._call("POST", _SSH_KEYS, body, repeatable=False), "id")

        with reading(_NAME, "list of SSH keys"):
            return rest.send_with_retries(register, repeatable=True)

    def launch(self, request: LaunchRequest, prepared: str) -> str:
        """Make a deployment of the offer, and return its id."""
        offer = request.offer
        # With no key named, the machine would get every key on the account.
        body = {"provider": "quantacloud", "offer_id": offer.id, "ssh_key_ids": [prepared]}
        try:
            answer = self._call("POST", "/deployments", body, repeatable=False)
        except ApiError as error:
            if error.code == "insufficient_balance":
                have = float(error.fields.get("current_balance") or 0)
                need = float(error.fields.get("required_balance") or offer.price)
                raise CannotPay(
                    f"The QuantaCloud balance is ${have:.2f}, and a launch takes the first hour, "
                    f"${need:.2f}. Add credit at console.quantacloud.net."
                ) from None
            if error.code in ("offer_unavailable", "offer_cooling_down", "not_found"):
                raise SoldOut(f"{offer} has just sold out.") from None
            raise
        if not (isinstance(answer, dict) and answer.get("id")):
            raise NoCloudAnswer("QuantaCloud's answer to the launch names no machine.")
        return str(answer["id"])

    def status(self, machine_id: str) -> Status | None:
        """Return a deployment's status, or None if QuantaCloud knows no such deployment."""
        try:
            with reading(_NAME, "record of a machine"):
                return _status(self._call("GET", _path(machine_id)))
        except ApiError as error:
            if error.code == "not_found":
                return None
            raise

    def billing(self) -> list[ListedMachine]:
        """Return the deployments that have not ended. The API lists the newest first."""
        with reading(_NAME, "list of machines"):
            pages = self._pages("/deployments", "data", keyed=True)
            # A launch between two pages shows one row twice.
            rows = {text_of(row, "id"): row for row in pages}
            listed = [ListedMachine(machine_id, _status(row)) for machine_id, row in rows.items()]
        return [each for each in reversed(listed) if each.status.state != "gone"]

    def stop(self, machine_id: str) -> None:
        """Ask for a deployment to stop, unless it is unknown or in no state to be stopped."""
        try:
            self._call("POST", f"{_path(machine_id)}/stop")
        except ApiError as error:
            if error.code not in ("not_found", "validation_error"):
                raise
            log_swallowed(error)

    def self_stop(self, machine_id: str) -> StopRequests | None:
        """Return the requests by which a host stops its own deployment."""
        url = f"{self._base}{_path(machine_id)}"
        headers = {**self._headers(), "User-Agent": rest.user_agent()}
        return {"headers": headers, "check": url, "stop": {"url": f"{url}/stop"}}

    def _pages(self, path: str, key: str, *, keyed: bool) -> Iterator[Row]:
        previous: list[Row] = []
        for page in itertools.count():
            body = self._call("GET", f"{path}?page={page}&size={_PAGE}", keyed=keyed)
            rows = as_rows(body[key])
            # The deployments' paging keys are unconfirmed, so a full page also means more. One
            # that is longer than was asked for is the whole list.
            more = body.get("hasMore", len(rows) == _PAGE)
            if rows and rows == previous:
                raise UnreadableAnswer(_NAME, f"list at {path}", "each page is the same")
            if not rows and (more or (page == 0 and body.get("totalElements"))):
                raise UnreadableAnswer(
                    _NAME, f"list at {path}", "it counts rows that it does not hold"
                )
            yield from rows
            if not more:
                return
            previous = rows

    def _headers(self) -> dict[str, str]:
        return {"X-API-Key": rest.read_key(self.info.key_name, self.info.key_page)}

    def _call(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        repeatable: bool = True,
        keyed: bool = True,
    ) -> Any:
        headers = self._headers() if keyed else {}
        return rest.send_with_retries(
            lambda: self._send(method, path, body, headers), repeatable=repeatable
        )

    def _send(self, method: str, path: str, body: Any, headers: dict[str, str]) -> Any:
        status, answer = rest.send_request(_NAME, method, self._base + path, body, headers)
        if status == 401:
            raise BadInput(
                f"QuantaCloud rejects {self.info.key_name}. Make a key {self.info.key_page}."
            )
        if 200 <= status < 300 and (answer is not None or path.endswith("/stop")):
            return answer
        said = answer.get("error") if isinstance(answer, dict) else None
        if isinstance(said, dict) and (status < 500 or said.get("code") == "offer_cooling_down"):
            implied = "not_found" if status == 404 else None
            raise ApiError(_NAME, said.get("code") or implied, said)
        raise rest.unusable_answer(_NAME, status)


def _path(machine_id: str) -> str:
    return f"/deployments/{quote(machine_id, safe='')}"


def _status(row: dict[str, Any]) -> Status:
    detail = " ".join(str(row[key]) for key in ("status", "failure_code") if row.get(key))
    link = row.get("connection") or {}
    state = _STATES.get(text_of(row, "status"))
    if state is None or (state == "running" and not link.get("public_ip")):
        return Status("booting", detail)
    if state != "running":
        return Status(state, detail)
    port = link.get("ssh_port") or 22
    user = link.get("ssh_user") or "ubuntu"
    return Status(state, detail, Address(host=link["public_ip"], port=port, user=user))


def _offers(row: Row) -> list[Offer]:
    if not row.get("isAvailable", True) or (row.get("provider") or {}).get("maintenance"):
        return []
    gpu = row["gpu"]
    specs = row.get("specs") or {}
    offer = Offer(
        cloud="quantacloud",
        id=row["id"],
        gpu=gpu["slug"],
        gpu_name=str(gpu.get("name") or gpu["slug"]).removeprefix("NVIDIA "),
        gpus=row["gpuCount"],
        gpu_mib=memory_mib(gpu["slug"], gpu["vramGB"]),
        price=row["priceHourly"],
        region=row.get("region") or "an unnamed region",
        cpus=specs.get("vcpu"),
        ram_gb=specs.get("ram"),
        disk_gb=specs.get("disk"),
    )
    return [offer]
