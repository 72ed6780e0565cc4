"""Lambda's Cloud API, with its rate limits and its rules for names and tags.

Where the real service's behaviour is unknown, this takes the reading that is hardest on a client:
a new instance is missing from the first read, and one that has ended leaves the list.
"""

import json
import re
import time
import uuid
from typing import ClassVar

from tests.standins.cloud import CloudStandIn, Refusal, Rental
from tests.standins.volumes import SharedFolder

KEY, SECOND_KEY, OTHER_KEY = (f"secret_{name}_" + "c3" * 16 for name in ("one", "two", "other"))
JUPYTER_TOKEN = "jupyter" + "d4" * 12
_ACCOUNTS = {KEY: "ours", SECOND_KEY: "ours", OTHER_KEY: "theirs"}
_NEXT = {"booting": "active", "terminating": "terminated"}
_PLACE = {"name": "us-east-1", "description": "a place"}
_FAMILIES = {
    "lambda-stack-22-04": ("x86_64", "arm64"),
    "gpu-base-22-04": ("x86_64",),
    "lambda-stack-legacy-22-04": ("x86_64",),
}
_FIELDS = {
    "region_name",
    "instance_type_name",
    "ssh_key_names",
    "name",
    "image",
    "tags",
    "file_system_names",
}


def kind(name, card, cents, regions, gpus=1, architecture="x86_64"):
    described = {
        "name": name,
        "description": f"{gpus}x {card}",
        "gpu_description": card,
        "price_cents_per_hour": cents,
        "specs": {"vcpus": 30, "memory_gib": 200, "storage_gib": 512, "gpus": gpus},
        "architecture": architecture,
    }
    stock = [{"name": region, "description": region} for region in regions]
    return {"instance_type": described, "regions_with_capacity_available": stock}


def _invalid(message):
    return Refusal(400, "global/invalid-parameters", message)


class LambdaCloud(CloudStandIn):
    ENDED = ("terminated", "preempted")
    LAUNCH = "POST /instance-operations/launch"
    THROTTLED = Refusal(429, "global/rate-limited", "too many requests", {"Retry-After": 1})
    BROKEN = Refusal(500, "global/internal-error", "internal error")
    SOLD_OUT = Refusal(400, "instance-operations/launch/insufficient-capacity", "no capacity")
    OTHER_ACCOUNT: ClassVar = {"LAMBDA_API_KEY": OTHER_KEY}
    KEY_VARIABLE = "LAMBDA_API_KEY"
    UNKNOWN_ID = "0" * 32
    WRONG_KEY: ClassVar = {"LAMBDA_API_KEY": "wrong-key"}

    def __init__(self, address, make_host=None):
        super().__init__(address, make_host)
        self.variables = {"LAMBDA_API_URL": self.url, "LAMBDA_API_KEY": KEY}
        kinds = [
            kind("gpu_1x_rtx6000", "RTX 6000 (24 GB)", 69, []),
            kind("gpu_1x_a6000", "A6000 (48 GB)", 109, ["us-south-2"]),
            kind("gpu_1x_a10", "A10 (24 GB PCIe)", 129, ["us-east-1", "us-west-1"]),
            kind("gpu_1x_gh200", "GH200 (96 GB)", 259, ["us-east-3"], architecture="arm64"),
            kind("gpu_2x_h100_sxm5", "H100 (80 GB SXM5)", 958, ["us-south-2"], gpus=2),
            kind("cpu_4x_general", "N/A", 20, ["us-east-1"], gpus=0),
        ]
        self.kinds = {each["instance_type"]["name"]: each for each in kinds}
        self.keys, self.file_systems = {"ours": [], "theirs": []}, []
        self.volumes = []
        """The file systems that were made through the API. `file_systems` are rows of others."""
        self.list_path = "/filesystems"
        self.intervals, self._last = {"any": 1, "launch": 12}, {}

    def call_of(self, exchange):
        return f"{exchange.command} {exchange.route.removeprefix('/api/v1')}"

    def stranger(self, tags=()):
        request = {"region_name": "us-east-1", "ssh_key_names": ["theirs"], "tags": list(tags)}
        offer = self.kinds["gpu_1x_a10"]["instance_type"]
        self.deployments.append(
            Rental(uuid.uuid4().hex, "ours", offer, [], "active", 1, None, request)
        )
        return self.deployments[-1]

    def reset(self):
        super().reset()
        self.keys = {"ours": [], "theirs": []}
        while self.volumes:
            self.volumes.pop().delete()

    def answer(self, exchange, call):
        if exchange.headers.get("User-Agent", "").startswith("Python-urllib"):
            return 403, b"<html>Access denied</html>"
        if not exchange.route.startswith("/api/v1/"):
            raise Refusal(404, "global/not-found", "no such route")
        key = exchange.headers.get("Authorization", "").removeprefix("Bearer ")
        if key not in _ACCOUNTS:
            raise Refusal(401, "global/invalid-api-key", "API key was invalid")
        self._limit(key, ["any", "launch"] if call == self.LAUNCH else ["any"])
        if call == "GET /filesystems" and self.list_path != "/filesystems":
            return 405, b"Method Not Allowed"
        body = json.loads(exchange.body or "{}")
        return 200, {"data": self._data(_ACCOUNTS[key], call, body)}

    def _limit(self, key, names):
        now = time.monotonic()
        for name in names:
            if (wait := self._last.get((key, name), -99) + self.intervals[name] - now) > 0:
                message = "too many requests"
                raise Refusal(429, "global/rate-limited", message, {"Retry-After": int(wait) + 1})
        self._last |= {(key, name): now for name in names}

    def _data(self, account, call, body):
        mine = {each.id: each for each in self.visible(account)}
        if call == "GET /instance-types":
            return self.kinds
        if call == f"GET {self.list_path}":
            others = [{"id": row["name"], "region": _PLACE, **row} for row in self.file_systems]
            return [*others, *map(self._show_volume, self._volumes_of(account))]
        if call == "POST /filesystems":
            return self._show_volume(self._add_volume(account, body))
        if call.startswith("DELETE /filesystems/"):
            return {"deleted_ids": [self._delete_volume(account, call.rpartition("/")[2])]}
        if call == "GET /ssh-keys":
            return self.keys[account]
        if call == "POST /ssh-keys":
            return self._add_key(account, body)
        if call == "GET /instances":
            return [self._read(each) for each in mine.values() if each.status not in self.ENDED]
        if call == self.LAUNCH:
            return {"instance_ids": [self._launch(account, body)]}
        if call == "POST /instance-operations/terminate":
            if set(body["instance_ids"]) - set(mine):
                raise Refusal(404, "global/object-does-not-exist", "no such instance")
            chosen = [mine[each] for each in body["instance_ids"]]
            for rental in (each for each in chosen if each.status not in self.ENDED):
                rental.status = "terminating"
            return {"terminated_instances": [_shown(each) for each in chosen]}
        method, _, name = call.partition(" /instances/")
        if rental := mine.get(name):
            rental.reads += 1
            if method == "POST":
                if len(body["name"]) > 64:
                    raise _invalid("name is too long")
                rental.request["name"] = body["name"]
            if rental.reads > 1:
                return self._read(rental)
        code = "global/object-does-not-exist" if name else "global/not-found"
        raise Refusal(404, code, "not found")

    def _add_key(self, account, body):
        if not 1 <= len(body.get("name", "")) <= 64 or not body.get("public_key"):
            raise _invalid("a name and a public key are needed")
        if any(key["name"] == body["name"] for key in self.keys[account]):
            raise _invalid("that name is taken")
        self.keys[account].append({"id": uuid.uuid4().hex, **body})
        return self.keys[account][-1]

    def _volumes_of(self, account):
        return [each for each in self.volumes if each.account == account]

    def _is_mounted(self, volume):
        return any(volume in self._mounted_by(each.account, each.request) for each in self.billing)

    def _mounted_by(self, account, request):
        names = request.get("file_system_names", ())
        return [each for each in self._volumes_of(account) if each.name in names]

    def _show_volume(self, volume):
        return {
            "id": volume.id,
            "name": volume.name,
            "mount_point": f"/lambda/nfs/{volume.name}",
            "is_in_use": self._is_mounted(volume),
            "region": {**_PLACE, "name": volume.region},
            "bytes_used": volume.used(),
        }

    def _add_volume(self, account, body):
        name, mine = body.get("name", ""), self._volumes_of(account)
        if set(body) != {"name", "region"} or not re.fullmatch(r"[a-zA-Z][0-9a-zA-Z-]{,59}", name):
            raise _invalid("a name of letters, digits and hyphens, and a region, are needed")
        if name in [each.name for each in mine]:
            raise Refusal(400, "global/duplicate", "a file system of that name already exists")
        if len(mine) >= 24:
            raise Refusal(400, "global/quota-exceeded", "the limit of file systems is reached")
        self.volumes.append(SharedFolder(uuid.uuid4().hex, name, body["region"], account))
        return self.volumes[-1]

    def _delete_volume(self, account, volume_id):
        for volume in [each for each in self._volumes_of(account) if each.id == volume_id]:
            if self._is_mounted(volume):
                raise Refusal(400, "filesystems/filesystem-in-use", "an instance has it mounted")
            self.volumes.remove(volume)
            volume.delete()
            return volume_id
        raise Refusal(404, "global/object-does-not-exist", "no such file system")

    def _launch(self, account, body):
        entry = self.kinds.get(body.get("instance_type_name"))
        keys = [k for k in self.keys[account] if [k["name"]] == body.get("ssh_key_names")]
        if set(body) - _FIELDS or not (entry and keys) or len(body.get("name", "")) > 64:
            raise _invalid("a field is wrong")
        for tag in body.get("tags", ()):
            named = re.fullmatch(r"(?!lambda-ai-)[a-z][a-z0-9-:]{1,54}", tag["key"])
            if not named or len(tag["value"]) > 128:
                raise _invalid("a tag is wrong")
        family = body.get("image", {}).get("family", "lambda-stack-22-04")
        if entry["instance_type"]["architecture"] not in _FAMILIES.get(family, ()):
            raise Refusal(400, "global/object-does-not-exist", "no such image")
        mounted = self._mounted_by(account, body)
        if len(mounted) < len(body.get("file_system_names", ())):
            raise Refusal(400, "global/object-does-not-exist", "no such file system")
        if any(each.region != body["region_name"] for each in mounted):
            code = "instance-operations/launch/file-system-in-wrong-region"
            raise Refusal(400, code, "the file system is in another region")
        if body["region_name"] not in [r["name"] for r in entry["regions_with_capacity_available"]]:
            raise self.SOLD_OUT
        offer, installed = entry["instance_type"], [keys[0]["public_key"]]
        rental = Rental(uuid.uuid4().hex, account, offer, installed, "booting", request=body)
        self.deployments.append(rental)
        return rental.id

    def _read(self, rental):
        shown = _shown(rental)
        following = None if rental.status in self.held else _NEXT.get(rental.status)
        if following == "terminated":
            self.end(rental)
        elif following:
            if self.make_host:
                rental.host = self.make_host(rental.public_keys)
                for volume in self._mounted_by(rental.account, rental.request):
                    volume.share_with(rental.host, f"/lambda/nfs/{volume.name}")
                rental.host.boot()
            rental.status = following
        return shown


def _shown(rental):
    request, address = rental.request, rental.host.address if rental.host else "127.0.0.1"
    reachable = {"ip": address, "private_ip": address} if rental.status == "active" else {}
    return {
        "id": rental.id,
        "status": rental.status,
        **{key: request[key] for key in ("name", "tags", "ssh_key_names") if key in request},
        **reachable,
        "region": {"name": request["region_name"], "description": "a place"},
        "instance_type": rental.offer,
        "jupyter_token": JUPYTER_TOKEN,
    }
