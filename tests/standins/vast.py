"""Vast's API: a market of hosts, with its rate limits and its quota of search results.

Where the real service's behaviour is unknown, this takes the reading that is hardest on a client:
a new instance is missing from the first read, and a destroyed one leaves no trace.
"""

import itertools
import json
import operator
import re
import secrets
import time
from typing import ClassVar

from tests.standins.cloud import CloudStandIn, Refusal, Rental

KEY, SECOND_KEY, OTHER_KEY = (letter * 2 + "e5" * 31 for letter in "abc")
JUPYTER_TOKEN = "jupyter" + "f6" * 12
_ACCOUNTS = {KEY: "ours", SECOND_KEY: "ours", OTHER_KEY: "theirs"}
_NEXT = {"created": "loading", "loading": "running"}
_OPERATORS = {
    "eq": operator.eq,
    "neq": operator.ne,
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
    "in": lambda value, values: value in values,
    "notin": lambda value, values: value not in values,
}
_FIELDS = {
    *("client_id", "image", "disk", "label", "runtype", "onstart", "args", "env", "user", "price"),
    *("cancel_unavail", "image_login", "template_hash_id", "volume_info", "target_state", "vm"),
    *("extra", "python_utf8", "lang_utf8", "use_jupyter_lab", "jupyter_dir", "force"),
}
_KINDS = {
    "PUT /v0/asks/ID/": "launch",
    "DELETE /v0/instances/ID/": "destroy",
    "GET /v0/instances/ID/": "show",
    "GET /v1/instances/": "list",
}
_SEARCH = "POST /v0/bundles/"
_TOO_FREQUENT = Refusal(429, None, "API requests too frequent")
_offer_ids = itertools.count(31_000_001)


def host(machine_id, card, mib, price, gpus=1, **more):
    """Return a host's offer. `fate` is the status that its instances do not get past."""
    return {
        "id": next(_offer_ids),
        "machine_id": machine_id,
        "host_id": 7,
        "gpu_name": card,
        "num_gpus": gpus,
        "gpu_ram": mib,
        "gpu_total_ram": gpus * mib,
        "gpu_arch": "nvidia",
        "cpu_arch": "amd64",
        "compute_cap": 890,
        "gpu_mem_bw": 900,
        "cuda_max_good": 13.0,
        "driver_version": "580.95.05",
        "dlperf_per_dphtotal": 250,
        "cpu_cores": 64,
        "cpu_cores_effective": 10.67,
        "cpu_ram": 386_000,
        "disk_space": 900,
        "inet_down": 900.0,
        "inet_down_cost": 0.004,
        "storage_cost": 0.15,
        "dph_base": price,
        "min_bid": price / 2,
        "reliability2": 0.99,
        "duration": 9e6,
        "verification": "verified",
        "hosting_type": 0,
        "direct_port_count": 50,
        "geolocation": "Washington, US",
        "rentable": True,
        "rented": False,
        "external": False,
        **more,
    }


def _invalid(message):
    return Refusal(400, "invalid_args", message)


class Vast(CloudStandIn):
    ENDED = ("destroyed",)
    LAUNCH = "PUT /v0/asks/ID/"
    SEARCH = _SEARCH
    THROTTLED = _TOO_FREQUENT
    BROKEN = Refusal(500, "server_error", "something went wrong")
    SOLD_OUT = Refusal(410, "no_such_ask", "Instance type is no longer available.")
    KEY_VARIABLE = "VAST_API_KEY"
    OTHER_ACCOUNT: ClassVar = {"VAST_API_KEY": OTHER_KEY}
    WRONG_KEY: ClassVar = {"VAST_API_KEY": "wrong-key"}
    UNKNOWN_ID = "99999999"

    def __init__(self, address, make_host=None):
        super().__init__(address, make_host)
        self.variables = {"VAST_API_URL": f"{self.url}/api", "VAST_API_KEY": KEY}
        self.offers = [
            host(101, "RTX 4090", 24564, 0.30, inet_down=110.0, inet_down_cost=0.04),
            host(102, "RTX 4090", 24564, 0.34),
            host(103, "RTX 4090", 24564, 0.36, geolocation="Sweden, SE"),
            host(104, "RTX 4090", 24564, 0.38, geolocation=None, cpu_cores=None),
            host(105, "RTX 4090", 24564, 0.20, verification="unverified"),
            host(106, "RTX 4090", 24564, 0.44, cuda_max_good=12.2),
            host(107, "RTX 4090", 24564, 0.46, fate="loading"),
            host(108, "RTX 4090", 24564, 0.48, fate="offline"),
            host(109, "RTX 4090", 49140, 0.62),
            host(110, "RTX 4090", 24564, 0.70, gpus=2),
            host(111, "A100 SXM4", 81920, 0.95, hosting_type=1, compute_cap=800, gpu_mem_bw=1700),
        ]
        self.balance, self.rows_left, self.queries = 25, 20_000, []
        self.intervals = {"launch": 4.5, "destroy": 3, "show": 2, "list": 1, "searches": 60}
        """The least seconds between two calls of a kind, and for ten searches."""
        self._last, self._searched, self._logs = {}, [], {}
        self._ids = itertools.count(27_000_001)

    def offer_of(self, machine_id):
        return next(each for each in self.offers if each["machine_id"] == machine_id)

    def stranger(self, label=None):
        offer = host(900, "RTX 3090", 24576, 0.2)
        rental = Rental(str(next(self._ids)), "ours", offer, [], "running", reads=1)
        rental.request = {"label": label, "disk": 16, "key": secrets.token_hex(32)}
        self.deployments.append(rental)
        return rental

    def end(self, deployment, status="destroyed"):
        super().end(deployment, status)

    def halt(self, rental):
        """What a higher bid, an empty balance or the console's stop button does."""
        with self._lock:
            if rental.host:
                rental.host.power_off()
            rental.status = "stopped"

    def call_of(self, exchange):
        route = re.sub(r"/(\d+|[0-9a-f]{32})\b", "/ID", exchange.route.removeprefix("/api"))
        return f"{exchange.command} {route}"

    def refusal_body(self, refusal):
        if refusal.code is None:
            return refusal.message.encode()
        return {"success": False, "error": refusal.code, "msg": refusal.message, **refusal.more}

    def answer(self, exchange, call):
        key = exchange.headers.get("Authorization", "").removeprefix("Bearer ")
        if call == "GET /results/ID":
            return self._serve_log(exchange.route, key)
        if not exchange.route.startswith("/api/"):
            return 404, b"<html>Not found</html>"
        if not exchange.route.endswith("/"):
            return 308, b"", {"Location": f"{exchange.route}/"}
        body = json.loads(exchange.body or "{}")
        if call == "GET /v0/gpu_names/unique/":
            return 200, {"success": True, "gpu_names": sorted({o["gpu_name"] for o in self.offers})}
        if call == _SEARCH:
            if key and key not in _ACCOUNTS:
                raise Refusal(404, "auth_error", "Invalid user key")
            return self._search(body)
        number = exchange.route.split("/")[-2]
        account = self._account(key, call, number)
        if kind := _KINDS.get(call):
            if time.monotonic() < self._last.get((key, kind), -99) + self.intervals.get(kind, 0):
                raise _TOO_FREQUENT
            self._last[key, kind] = time.monotonic()
        if call == "GET /v0/users/current/":
            return 200, {"id": len(account), "balance": self.balance, "email": "a@example.com"}
        if call == "GET /v0/instances/":
            raise Refusal(410, "deprecated_endpoint", "Use /api/v1/instances/")
        if call == "GET /v1/instances/":
            return 200, self._page(account, exchange.query)
        if call == self.LAUNCH:
            return 200, self._launch(account, int(number), body)
        return 200, self._about_one(account, call, number, body)

    def _account(self, key, call, number):
        """An instance's own key opens that instance alone."""
        if key in _ACCOUNTS:
            return _ACCOUNTS[key]
        for rental in self.billing:
            is_own = call.endswith(" /v0/instances/ID/") and number == rental.id
            if is_own and key == rental.request["key"]:
                return rental.account
        raise Refusal(401, "auth_error", "Invalid user key")

    def _mine(self, account):
        return {each.id: each for each in self.visible(account) if each.status not in self.ENDED}

    def _search(self, query):
        now = time.monotonic()
        window = self.intervals.get("searches", 0)
        if sum(now - moment < window for moment in self._searched) >= 10:
            raise _TOO_FREQUENT
        self._searched.append(now)
        self.queries.append(dict(query))
        reset = {"X-RateLimit-Reset": int(time.time() // 86400 + 1) * 86400}
        if self.rows_left <= 0:
            raise Refusal(429, "search_quota_exceeded", "Daily search quota exceeded", reset)
        kind, disk = query.pop("type", "on-demand"), query.pop("allocated_storage", 8)
        order, limit = query.pop("order", []), min(512, query.pop("limit", 64))
        taken = [each.offer["id"] for each in self.billing if each.status != "stopped"]
        rows = [
            _priced(offer, disk, offer["min_bid"] if kind == "bid" else None)
            for offer in self.offers
            if offer["id"] not in taken
        ]
        rows = [row for row in rows if _matches(row, query)]
        for name, direction in reversed(order):
            rows.sort(key=operator.itemgetter(name), reverse=direction == "desc")
        self.rows_left = max(0, self.rows_left - len(rows[:limit]))
        headers = {"x-ratelimit-limit": 20_000, "x-ratelimit-remaining": self.rows_left}
        return 200, {"offers": rows[:limit]}, headers

    def _launch(self, account, offer_id, body):
        if set(body) - _FIELDS or not body.get("image") or len(body.get("label") or "") > 1024:
            raise _invalid("a field is wrong")
        if not isinstance(body.get("env", {}), dict):
            raise _invalid("env must be a map")
        if self.balance <= 0:
            message = "Your account lacks credit; see the billing page."
            raise Refusal(400, "insufficient_credit", message)
        offer = next((each for each in self.offers if each["id"] == offer_id), None)
        if offer is None and body.get("cancel_unavail"):
            raise self.SOLD_OUT
        if offer is None:
            raise Refusal(404, "invalid_args", "error 404/3603: no_such_ask")
        if any(each.offer["id"] == offer_id and each.status != "stopped" for each in self.billing):
            raise _invalid("GPU conflict")
        is_won = (body.get("price") or offer["min_bid"]) >= offer["min_bid"]
        script = " ".join(body.get("args") or ())
        keys = re.findall(r"(?:ssh-|ecdsa-)\S+ AAAA[\w+/=]+", script)
        rental = Rental(str(next(self._ids)), account, dict(offer), keys, "created")
        rental.request = {"disk": 8, **body, "key": secrets.token_hex(32)}
        rental.status = "created" if is_won else "stopped"
        self.deployments.append(rental)
        secret = {"instance_api_key": rental.request["key"]}
        return {"success": is_won, "new_contract": int(rental.id), **secret}

    def _page(self, account, query):
        filters = json.loads(query.get("select_filters", "{}"))
        rentals = [each for each in self._mine(account).values() if _matches(_shown(each), filters)]
        later = [each for each in rentals if each.id > query.get("after_token", "")]
        page = later[: min(25, int(query.get("limit", 25)))]
        return {
            "success": True,
            "instances": [self._read(each) for each in page],
            "next_token": page[-1].id if len(later) > len(page) else None,
            "total_instances": len(rentals),
            "instances_found": len(page),
        }

    def _about_one(self, account, call, number, body):
        rental = self._mine(account).get(number)
        if call == "GET /v0/instances/ID/":
            if rental:
                rental.reads += 1
            return {"instances": self._read(rental) if rental and rental.reads > 1 else None}
        if rental is None:
            raise Refusal(404, "no_such_instance", f"Instance {number} not found.")
        if call == "DELETE /v0/instances/ID/":
            self.end(rental)
        elif call == "PUT /v0/instances/ID/" and body.get("state") == "stopped":
            self.halt(rental)
        elif call == "PUT /v0/instances/request_logs/ID/":
            route = f"/results/{secrets.token_hex(16)}"
            log = rental.host.log() if hasattr(rental.host, "log") else ""
            self._logs[route] = [None, "\n".join(log.splitlines()[-int(body.get("tail", 1000)) :])]
            return {"success": True, "result_url": self.url + route}
        else:
            raise _invalid("no such call")
        return {"success": True}

    def _serve_log(self, route, key):
        """A log is not there at the first try, and its server knows nothing of Vast's keys."""
        tries = self._logs.get(route) or [None]
        text = tries.pop(0) if len(tries) > 1 else tries[0]
        if key:
            return 400, b"<Error>InvalidArgument</Error>"
        return (403, b"<Error>AccessDenied</Error>") if text is None else (200, text.encode())

    def _read(self, rental):
        shown = _shown(rental)
        fate = rental.offer.get("fate")
        following = None if rental.status in {*self.held, fate} else _NEXT.get(rental.status)
        if following == "running" and fate:
            following = fate
        if following == "running" and self.make_host:
            rental.host = self._make_container(rental).boot()
        rental.status = following or rental.status
        return shown

    def _make_container(self, rental):
        request = rental.request
        assert request["runtype"] == "args", "with another type, Vast would start its own sshd"
        env = {name: value for name, value in request["env"].items() if name[0] != "-"}
        env |= {"CONTAINER_ID": rental.id, "CONTAINER_API_KEY": request["key"]}
        env |= {"GPU_COUNT": str(rental.offer["num_gpus"])}
        return self.make_host(request["image"], [request["onstart"], *request["args"]], env)


def _priced(offer, disk, bid):
    total = (bid or offer["dph_base"]) + offer["storage_cost"] * disk / 720
    return {**{key: offer[key] for key in offer if key != "fate"}, "dph_total": total}


def _matches(row, filters):
    known = {
        **row,
        "verified": row["verification"] == "verified",
        "datacenter": row["hosting_type"] == 1,
        "geolocation": (row["geolocation"] or "")[-2:],
    }
    for name, conditions in filters.items():
        if name not in known or set(conditions) - set(_OPERATORS):
            raise Refusal(400, "invalid_request", f"bad filter {name}")
    return all(
        _OPERATORS[word](known[name], value)
        for name, conditions in filters.items()
        for word, value in conditions.items()
    )


def _shown(rental):
    request, machine = rental.request, rental.host
    intended = "stopped" if rental.status == "stopped" else "running"
    shown = {
        **_priced(rental.offer, request["disk"], request.get("price")),
        "id": int(rental.id),
        "label": request.get("label"),
        "disk_space": request["disk"],
        "actual_status": rental.status,
        "status_msg": request.get("status_msg"),
        **dict.fromkeys(("intended_status", "cur_state", "next_state"), intended),
        "public_ipaddr": f"{machine.address if machine else '127.0.0.1'}\n",
        "ssh_host": "relay.invalid",
        "ssh_port": 10022,
        "is_bid": bool(request.get("price")),
        "start_date": 1.79e9,
        "extra_env": [],
        "jupyter_token": JUPYTER_TOKEN,
    }
    if rental.status == "running" and "-p 22:22" in request.get("env", {}):
        port = str(getattr(machine, "port", 22))
        shown["ports"] = {"22/tcp": [{"HostIp": "0.0.0.0", "HostPort": port}]}
    return shown
