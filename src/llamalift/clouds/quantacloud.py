"""QuantaCloud's REST API.

Its fields are known from a third-party client, not from the vendor, so parsing is lenient and
errors are told apart by their code rather than their HTTP status.
"""

import base64
import hashlib
import itertools
import os
import time
from collections.abc import Iterator
from functools import cache
from typing import Any, Literal
from urllib.parse import quote

import httpx

from llamalift.clouds.protocol import NoAnswer, Refused, SoldOut, Status
from llamalift.errors import BadInput
from llamalift.files import fingerprint
from llamalift.values.gpus import memory_mib
from llamalift.values.machine import Address, Offer

_PAGE = 100
_TRIES = 4
_STATES: dict[str, Literal["running", "stopping", "gone"]] = {
    "active": "running",
    "stopping": "stopping",
    "terminated": "gone",
    "failed": "gone",
    "interrupted": "gone",
}


class _ApiError(Refused):
    def __init__(self, status: int, error: dict[str, Any]) -> None:
        super().__init__(f"QuantaCloud refused the request: {error.get('message') or status}.")
        self.code = error.get("code") or ("not_found" if status == 404 else None)
        self.fields = error


@cache
def _client(base: str) -> httpx.Client:
    """Shared, so that polling reads no certificates and opens no connection again."""
    return httpx.Client(base_url=base, timeout=30)


class QuantaCloud:
    def __init__(self) -> None:
        base = os.environ.get("QUANTACLOUD_API_URL") or "https://core.quantacloud.net/api/v1"
        self._client = _client(base)

    def account(self) -> str:
        account = self._call("GET", "/account")
        # A digest, so that state holds no address of the user's.
        return fingerprint(account.get("id") or account.get("email"))

    def offers(self) -> list[Offer]:
        rows = self._pages("/offers", "offers", keyed=False)
        return [offer for offer in map(_offer, rows) if offer]

    def register_key(self, public_key: str) -> str:
        digest = hashlib.sha256(base64.b64decode(public_key.split()[1])).digest()
        ours = f"SHA256:{base64.b64encode(digest).decode().rstrip('=')}"
        # No call deletes a key, so each is registered only once.
        for key in self._call("GET", "/users/me/ssh-keys"):
            if str(key.get("fingerprint")).rstrip("=") == ours:
                return str(key["id"])
        body = {"name": f"llamalift-{digest.hex()[:8]}", "publicKey": public_key}
        return str(self._call("POST", "/users/me/ssh-keys", body, repeatable=False)["id"])

    def launch(self, offer: Offer, key_id: str) -> str:
        # With no key named, the machine would get every key on the account.
        body = {"provider": "quantacloud", "offer_id": offer.id, "ssh_key_ids": [key_id]}
        try:
            answer = self._call("POST", "/deployments", body, repeatable=False)
        except _ApiError as error:
            if error.code == "insufficient_balance":
                have = float(error.fields.get("current_balance") or 0)
                need = float(error.fields.get("required_balance") or offer.price)
                raise Refused(
                    f"The QuantaCloud balance is ${have:.2f}, and a launch takes the first hour, "
                    f"${need:.2f}. Add credit at console.quantacloud.net."
                ) from None
            if error.code in ("offer_unavailable", "offer_cooling_down", "not_found"):
                raise SoldOut(f"{offer} has just sold out. Try again later.") from None
            raise
        if not (isinstance(answer, dict) and answer.get("id")):
            raise NoAnswer("QuantaCloud's answer to the launch names no machine.")
        return str(answer["id"])

    def status(self, machine_id: str) -> Status | None:
        try:
            row = self._call("GET", f"/deployments/{quote(machine_id, safe='')}")
        except _ApiError as error:
            if error.code == "not_found":
                return None
            raise
        detail = " ".join(str(row[key]) for key in ("status", "failure_code") if row.get(key))
        link = row.get("connection") or {}
        state = _STATES.get(row.get("status"))
        if state is None or (state == "running" and not link.get("public_ip")):
            return Status("booting", detail)
        if state != "running":
            return Status(state, detail)
        port, user = link.get("ssh_port") or 22, link.get("ssh_user") or "ubuntu"
        return Status(state, detail, Address(host=link["public_ip"], port=port, user=user))

    def billing(self) -> list[str]:
        rows = self._pages("/deployments", "data", keyed=True)
        return [str(row["id"]) for row in rows if _STATES.get(row.get("status", "")) != "gone"]

    def stop(self, machine_id: str) -> None:
        try:
            self._call("POST", f"/deployments/{quote(machine_id, safe='')}/stop")
        except _ApiError as error:
            if error.code not in ("not_found", "validation_error"):
                raise

    def _pages(self, path: str, key: str, keyed: bool) -> Iterator[dict[str, Any]]:
        previous = None
        for page in itertools.count():
            body = self._call("GET", f"{path}?page={page}&size={_PAGE}", keyed=keyed)
            rows = body.get(key) or []
            if rows == previous:
                return
            yield from rows
            # The deployments' paging keys are unconfirmed, so a full page also means more.
            if not rows or not body.get("hasMore", len(rows) >= _PAGE):
                return
            previous = rows

    def _call(
        self, method: str, path: str, body: Any = None, repeatable: bool = True, keyed: bool = True
    ) -> Any:
        headers = {"X-API-Key": _api_key()} if keyed else {}
        attempt = 1
        while True:
            try:
                return self._send(method, path, body, headers)
            except (NoAnswer, _ApiError) as error:
                # A rate-limited request was not carried out, so even a launch may be sent again.
                again = error.code == "rate_limited" if isinstance(error, _ApiError) else repeatable
                if not again or attempt == _TRIES:
                    raise
            time.sleep(0.25 * 2**attempt)
            attempt += 1

    def _send(self, method: str, path: str, body: Any, headers: dict[str, str]) -> Any:
        try:
            response = self._client.request(method, path, json=body, headers=headers)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise NoAnswer(f"QuantaCloud does not answer ({error}). Check the network.") from None
        if response.status_code == 401:
            raise BadInput(
                "QuantaCloud rejects QUANTACLOUD_API_KEY. Make a key on the API Keys page of "
                "console.quantacloud.net."
            )
        try:
            answer = response.json()
        except ValueError:
            answer = None
        if response.is_success and (answer is not None or path.endswith("/stop")):
            return answer
        said = answer.get("error") if isinstance(answer, dict) else None
        if response.status_code == 429:
            raise _ApiError(429, {"code": "rate_limited", "message": "too many requests"})
        # A proxy's page, or a server's own failure, says nothing of what was done.
        if isinstance(said, dict) and (
            response.status_code < 500 or said.get("code") == "offer_cooling_down"
        ):
            raise _ApiError(response.status_code, said)
        raise NoAnswer(f"QuantaCloud gave no usable answer (HTTP {response.status_code}).")


def _api_key() -> str:
    key = os.environ.get("QUANTACLOUD_API_KEY", "").strip()
    if not key:
        raise BadInput(
            "QUANTACLOUD_API_KEY is not set. Make a key on the API Keys page of "
            "console.quantacloud.net, and export it."
        )
    # An HTTP library would quote such a key in its error.
    if not (key.isascii() and key.isprintable()):
        raise BadInput("QUANTACLOUD_API_KEY holds characters that no key has. Copy it again.")
    return key


def _offer(row: dict[str, Any]) -> Offer | None:
    if not row.get("isAvailable", True) or (row.get("provider") or {}).get("maintenance"):
        return None
    try:
        gpu, specs = row["gpu"], row.get("specs") or {}
        return Offer(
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
    except (KeyError, TypeError, ValueError):
        return None  # one odd row must not hide the others
