"""QuantaCloud's API. A launch boots a host, and a stop deletes its disk.

Where the real service's behaviour is unknown, this takes the reading that is hardest on a client:
a new deployment is missing from the first read, a stop is refused until it is active, and the
list of deployments has no paging keys.
"""

import base64
import hashlib
import json
import uuid
from typing import ClassVar

from tests.standins.cloud import CloudStandIn, Refusal, Rental

KEY, OTHER_KEY = "gpu_live_" + "a1" * 16, "gpu_live_" + "b2" * 16
_NEXT = {"provisioning": "connecting", "connecting": "active", "stopping": "terminated"}


def offer(slug, name, vram, price, count=1):
    return {
        "id": str(uuid.uuid4()),
        "provider": {"name": "QuantaCloud", "slug": "quantacloud", "maintenance": False},
        "gpu": {"name": f"NVIDIA {name}", "slug": slug, "vramGB": vram, "architecture": "Ampere"},
        "gpuCount": count,
        "region": "us-east-1",
        "priceHourly": price,
        "pricePerGpu": price / count,
        "isAvailable": True,
        "specs": {"vcpu": 6, "ram": 48, "disk": 256},
        "deploymentType": "virtual",
        "interconnect": None,
    }


class QuantaCloud(CloudStandIn):
    ENDED = ("terminated", "failed", "interrupted")
    LAUNCH = "POST /deployments"
    THROTTLED = Refusal(429, "rate_limited", "too many requests")
    BROKEN = Refusal(500, "internal_error", "internal error")
    SOLD_OUT = Refusal(400, "offer_unavailable", "out of stock")
    OTHER_ACCOUNT: ClassVar = {"QUANTACLOUD_API_KEY": OTHER_KEY}
    KEY_VARIABLE = "QUANTACLOUD_API_KEY"
    UNKNOWN_ID = "00000000-0000-4000-8000-000000000000"
    WRONG_KEY: ClassVar = {"QUANTACLOUD_API_KEY": "wrong-key"}

    def __init__(self, address, make_host=None):
        super().__init__(address, make_host)
        self.url += "/api/v1"
        self.variables = {"QUANTACLOUD_API_URL": self.url, "QUANTACLOUD_API_KEY": KEY}
        self.balance = 25.0
        self.offers = [
            offer("rtx-pro-6000-blackwell-mig-48gb", "RTX PRO 6000 MIG", 48, 0.40),
            offer("rtx-a6000", "RTX A6000", 48, 0.48),
            offer("rtx-a6000", "RTX A6000", 48, 0.96, count=2),
            offer("rtx-6000-ada", "RTX 6000 Ada", 48, 0.79),
            offer("h100-pcie-80gb", "H100 PCIe", 80, 2.59),
        ]
        self.keys = {KEY: [], OTHER_KEY: []}

    def call_of(self, exchange):
        return f"{exchange.command} {exchange.route.removeprefix('/api/v1')}"

    def stranger(self, public_keys=()):
        """A machine that someone else has launched on the same account."""
        rental = Rental(str(uuid.uuid4()), KEY, self.offers[0], list(public_keys), "active", 1)
        rental.host = self.make_host(public_keys).boot() if public_keys else None
        self.deployments.append(rental)
        return rental

    def reset(self):
        super().reset()
        self.keys = {KEY: [], OTHER_KEY: []}

    def answer(self, exchange, call):
        if not exchange.route.startswith("/api/v1/"):
            raise Refusal(404, "not_found", "no such route")
        if call == "GET /offers":
            rows = sorted(self.offers, key=lambda each: each["pricePerGpu"])
            page, size, part = _page(exchange, rows)
            more = (page + 1) * size < len(rows)
            return 200, {"offers": part, "page": page, "totalElements": len(rows), "hasMore": more}
        account = exchange.headers.get("X-API-Key")
        if account not in self.keys:
            raise Refusal(401, "unauthorized", "invalid API key")
        mine = self.visible(account)[::-1]
        if call == "GET /account":
            return 200, {"id": f"account-{list(self.keys).index(account)}", "email": "a@b.example"}
        if call == "GET /users/me/ssh-keys":
            return 200, [shown for shown, _ in self.keys[account]]
        if call == "POST /users/me/ssh-keys":
            return 201, self._add_key(account, _body(exchange, "name", "publicKey"))
        if call == "GET /deployments":
            # Time passes for those who watch the list, too.
            for deployment in (each for each in mine if each.status in _NEXT):
                self._advance(deployment)
            return 200, {"data": [_shown(each) for each in _page(exchange, mine)[2]]}
        if call == "POST /deployments":
            return 202, self._launch(account, _body(exchange, "provider", "offer_id"))
        for deployment in mine:
            if call == f"GET /deployments/{deployment.id}":
                return 200, self._read(deployment)
            if call == f"POST /deployments/{deployment.id}/stop":
                if deployment.status != "active":
                    raise Refusal(400, "validation_error", f"cannot stop: {deployment.status}")
                deployment.status = "stopping"
                return 202, b""
        raise Refusal(404, "not_found", "not found")

    def _add_key(self, account, body):
        digest = hashlib.sha256(base64.b64decode(body["publicKey"].split()[1])).digest()
        fingerprint = f"SHA256:{base64.b64encode(digest).decode()}"
        shown = {"id": str(uuid.uuid4()), "name": body["name"], "managed": False}
        self.keys[account].append(({**shown, "fingerprint": fingerprint}, body["publicKey"]))
        return shown

    def _launch(self, account, body):
        if set(body) - {"provider", "offer_id", "ssh_key_ids"}:
            raise Refusal(400, "validation_error", "unknown field")
        if body["provider"] != "quantacloud":
            raise Refusal(400, "provider_not_found", "no such provider")
        chosen = next((each for each in self.offers if each["id"] == body["offer_id"]), None)
        if chosen is None:
            raise self.SOLD_OUT
        if self.balance < chosen["priceHourly"]:
            amounts = {
                "required_balance": f"{chosen['priceHourly']}",
                "current_balance": f"{self.balance:.6f}",
            }
            raise Refusal(402, "insufficient_balance", "balance too low", **amounts)
        keys = {shown["id"]: key for shown, key in self.keys[account]}
        wanted = body.get("ssh_key_ids") or list(keys)
        if set(wanted) - set(keys):
            raise Refusal(400, "validation_error", "unknown SSH key")
        installed = [keys[each] for each in wanted]
        deployment = Rental(str(uuid.uuid4()), account, chosen, installed, "provisioning")
        self.deployments.append(deployment)
        return {"id": deployment.id, "status": deployment.status}

    def _read(self, deployment):
        deployment.reads += 1
        if deployment.reads == 1:
            raise Refusal(404, "not_found", "not found")
        shown = _shown(deployment)
        self._advance(deployment)
        return shown

    def _advance(self, deployment):
        following = None if deployment.status in self.held else _NEXT.get(deployment.status)
        if following == "terminated":
            self.end(deployment)
        elif following:
            # Active comes before sshd does.
            if following == "active" and self.make_host:
                deployment.host = self.make_host(deployment.public_keys).boot()
            deployment.status = following


def _shown(deployment):
    connection = None
    if deployment.status == "active":
        address, port = (deployment.host.address, 22) if deployment.host else ("127.0.0.1", 9)
        connection = {"public_ip": address, "ssh_port": port, "ssh_user": "ubuntu"}
    return {"id": deployment.id, "status": deployment.status, "connection": connection}


def _page(exchange, rows):
    page, size = int(exchange.query.get("page", 0)), int(exchange.query.get("size", 20))
    if size > 100:
        raise Refusal(400, "validation_error", "size is at most 100")
    return page, size, rows[page * size : (page + 1) * size]


def _body(exchange, *required):
    is_json = exchange.headers.get("Content-Type") == "application/json"
    body = json.loads(exchange.body) if is_json else {}
    if missing := [key for key in required if key not in body]:
        raise Refusal(400, "validation_error", f"{missing[0]} is required")
    return body
