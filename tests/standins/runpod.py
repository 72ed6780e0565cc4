"""RunPod's REST API v2. Its pods are containers whose first process is the launch's command.

Where the real service's behaviour is unknown, this takes the reading that is hardest on a client:
a new pod is missing from the first read, a page holds two pods, and a pod's key may read nothing.
"""

import json
import re
import secrets
import shutil
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from tests.standins.cloud import CloudStandIn, Refusal, Rental
from tests.standins.runpod_catalog import list_gpus, version_of

KEY, SECOND_KEY, OTHER_KEY = (f"rpa_{name}_" + "E5" * 16 for name in ("one", "two", "other"))
_ACCOUNTS = {KEY: "ours", SECOND_KEY: "ours", OTHER_KEY: "theirs"}
_FIELDS = {
    *("name", "image", "gpu", "cloud", "dataCenterIds", "disk", "entrypoint", "cmd", "env"),
    *("ports", "mounts", "startSsh", "registry", "templateId", "globalNetworking", "startJupyter"),
}
_GPU_FIELDS = {"id", "count", "minCudaVersion", "minRamPerGpu", "minVcpuCountPerGpu"}
_CENTRES = {"US-KS-2": ["STANDARD"], "EU-RO-1": ["STANDARD"], "EUR-IS-1": []}
_VOLUME_FIELDS = ("name", "size", "dataCenter")
_PAGE = 2


@dataclass
class Pod(Rental):
    """Its status is RunPod's, or `PULLING`, which reads as RUNNING, or `terminated`."""

    key: str = field(default_factory=lambda: f"rpa_pod_{secrets.token_hex(16)}")
    cost: float = 0.0
    centre: str | None = None
    error: str | None = None
    """What its host says in place of starting the container."""
    starts: int = 0
    uptime: int = 0
    """Each read takes a minute."""
    system_log: list = field(default_factory=list)

    def note(self, line):
        self.system_log.append((time.time(), line))


@dataclass
class NetworkVolume:
    id: str
    account: str
    name: str
    size: int
    centre: str
    folder: Path

    def shown(self):
        named = {"id": self.id, "name": self.name, "size": self.size}
        return {**named, "dataCenter": self.centre, "type": "STANDARD"}


def _refusal(status, detail, headers=None, **more):
    return Refusal(status, None, detail, headers, **more)


class RunPod(CloudStandIn):
    LAUNCH = "POST /pods"
    THROTTLED = _refusal(429, "rate limit exceeded for the minute window", {"Retry-After": 1})
    BROKEN = _refusal(500, "internal error")
    SOLD_OUT = _refusal(
        400,
        "There are no longer any instances available with the requested specifications. Please "
        "refresh and try again.",
    )
    KEY_VARIABLE = "RUNPOD_API_KEY"
    OTHER_ACCOUNT: ClassVar = {KEY_VARIABLE: OTHER_KEY}
    WRONG_KEY: ClassVar = {KEY_VARIABLE: "wrong-key"}
    UNKNOWN_ID = "a0b1c2d3e4f5g6"

    def __init__(self, address, make_host=None):
        super().__init__(address, make_host)
        self.variables = {"RUNPOD_API_URL": f"{self.url}/v2", "RUNPOD_API_KEY": KEY}
        self.gpus = list_gpus()
        self.volumes = []
        self.pods_may_delete = True
        """Otherwise a pod's own key may only stop it."""
        self.surcharges = []
        """For each of the next launches, what it costs above the catalog's price."""
        self.detours = []
        """For each of the next launches, the data centre that it gets, whichever it prefers."""
        self.start_errors = []
        """For each of the next launches, why its host cannot start the container, or None."""

    def call_of(self, exchange):
        return f"{exchange.command} {exchange.route.removeprefix('/v2')}"

    def refusal_body(self, refusal):
        return {
            "title": "Error",
            "status": refusal.status,
            "detail": refusal.message,
        } | refusal.more

    def stranger(self, tags=()):
        """Add a pod that was made in the console. `tags` are pairs of `key` and `value`."""
        env = {f"LLAMALIFT_TAG_{t['key'].split('-')[-1].upper()}": t["value"] for t in tags}
        gpu = {"id": "NVIDIA RTX A6000", "count": 1}
        request = {"name": "theirs", "gpu": gpu, "env": env, "ports": ["22/tcp"], "disk": 20}
        pod = Pod(_new_id(), "ours", gpu, [], "RUNNING", 1, None, request, cost=0.59, uptime=600)
        self.deployments.append(pod)
        return pod

    def halt(self, pod):
        """Stop a pod, which erases its disk and leaves its record."""
        self.end(pod, "EXITED")

    def reset(self):
        super().reset()
        while self.volumes:
            shutil.rmtree(self.volumes.pop().folder, ignore_errors=True)

    def handle(self, exchange):
        reply = exchange.reply

        def reply_or_stream(status, body=b"", headers=None):
            if not (headers and headers.get("Content-Type") == "text/event-stream"):
                return reply(status, body, headers)
            # The stream stays open, and silent, until the client leaves.
            exchange.send_response(status)
            exchange.send_header("Content-Type", headers["Content-Type"])
            exchange.end_headers()
            exchange.wfile.write(body)
            exchange.rfile.read(1)
            return exchange.hang_up()

        exchange.reply = reply_or_stream
        try:
            return super().handle(exchange)
        finally:
            del exchange.reply

    def answer(self, exchange, call):
        if exchange.headers.get("User-Agent", "").startswith("Python-urllib"):
            return 403, b"<html>Access denied</html>"
        if not exchange.route.startswith("/v2/"):
            return 404, b"404 page not found"
        if len(exchange.body) > 102_400:
            raise _refusal(413, "request body too large")
        body = json.loads(exchange.body or "{}")
        key = exchange.headers.get("Authorization", "").removeprefix("Bearer ")
        account = _ACCOUNTS.get(key) or self._account_of_pod(key, call, body)
        if call == "GET /catalog/gpus":
            return 200, {"gpus": self._catalog(exchange.query)}
        if call == "GET /catalog/datacenters":
            rows = [{"id": id_, "networkVolumeTypes": types} for id_, types in _CENTRES.items()]
            return 200, {"dataCenters": rows}
        if " /network-volumes" in call:
            return self._answer_on_volumes(account, call, body)
        if call == self.LAUNCH:
            return 201, _shown(self._launch(account, body))
        pods = [pod for pod in self.visible(account) if pod.status not in self.ENDED]
        if call == "GET /pods":
            return 200, self._page(pods[::-1], exchange.query)
        for pod in pods:
            if f" /pods/{pod.id}" in call:
                return self._answer_on_pod(
                    pod, call.replace(f" /pods/{pod.id}", ""), exchange, body
                )
        raise _refusal(404, "pod not found")

    def _account_of_pod(self, key, call, body):
        pod = next((each for each in self.billing if each.key == key), None)
        if not pod:
            raise _refusal(401, "invalid bearer token")
        stops = call == f"POST /pods/{pod.id}/action" and body == {"action": "stop"}
        if not (stops or (call == f"DELETE /pods/{pod.id}" and self.pods_may_delete)):
            raise _refusal(403, "access denied")
        return pod.account

    def _catalog(self, query):
        if (query.get("include"), query.get("product")) != ("AVAILABILITY", "POD"):
            raise _refusal(400, "include and product must come together")
        asked = query.get("cloud", "SECURE"), int(query.get("count", 1))
        return [gpu.shown(*asked, query.get("minCudaVersion")) for gpu in self.gpus.values()]

    def _page(self, pods, query):
        start = int(query.get("cursor", 0))
        end = start + min(_PAGE, int(query.get("limit", _PAGE)))
        more = end < len(pods)
        return {
            "pods": [self._read(pod) for pod in pods[start:end]],
            "pagination": {"hasNextPage": more, "nextCursor": str(end) if more else None},
        }

    def _answer_on_pod(self, pod, call, exchange, body):
        action = body.get("action")
        if call == "GET":
            pod.reads += 1
            if pod.reads == 1:
                raise _refusal(404, "pod not found")
            return 200, self._read(pod)
        if call == "GET/logs":
            return 200, _events(pod, exchange.query), {"Content-Type": "text/event-stream"}
        if call == "DELETE" or (call, action) == ("POST/action", "terminate"):
            self.end(pod)
            return 204, b""
        if (call, action) == ("POST/action", "stop") and pod.status not in ("EXITED", "ERROR"):
            self.halt(pod)
        elif (call, action, pod.status) == ("POST/action", "restart", "RUNNING"):
            pod.host.restart()
        else:
            raise _refusal(409, "action not allowed in this state")
        return 200, _shown(pod)

    def _answer_on_volumes(self, account, call, body):
        mine = [each for each in self.volumes if each.account == account]
        if call == "GET /network-volumes":
            return 200, {"networkVolumes": [each.shown() for each in mine]}
        if call == "POST /network-volumes":
            _require_fields(body, {"name", "size", "dataCenter", "type"})
            if not (isinstance(body["size"], int) and 10 <= body["size"] <= 4096):
                raise _refusal(422, "invalid body", errors=["$.size: must be 10 to 4096"])
            if not _CENTRES.get(body["dataCenter"]):
                raise _refusal(400, "this data center does not support network volumes")
            folder = Path(tempfile.mkdtemp(prefix="network-volume-"))
            folder.chmod(0o777)
            made = NetworkVolume(_new_id(), account, *map(body.get, _VOLUME_FIELDS), folder)
            self.volumes.append(made)
            return 201, made.shown()
        for volume in mine:
            if call == f"DELETE /network-volumes/{volume.id}":
                if any(volume.id in str(pod.request.get("mounts")) for pod in self.billing):
                    raise _refusal(409, "the network volume is attached to a pod")
                self.volumes.remove(volume)
                shutil.rmtree(volume.folder)
                return 204, b""
        raise _refusal(404, "network volume not found")

    def _launch(self, account, body):
        _require_fields(body, _FIELDS, {"name", "image", "gpu"})
        _require_fields(wanted := body["gpu"], _GPU_FIELDS, {"id"})
        cuda = wanted.get("minCudaVersion")
        env = body.get("env", {})
        if len(body["name"]) > 60 or not isinstance(body.get("disk", 1), int) or len(env) > 50:
            raise _refusal(422, "invalid body", errors=["$: a value is out of range"])
        if not re.fullmatch(r"\d+\.\d+", cuda or "0.0"):
            raise _refusal(422, "invalid body", errors=["$.gpu.minCudaVersion: not major.minor"])
        tier, count = body.get("cloud", "SECURE"), wanted.get("count", 1)
        gpu = self.gpus.get(wanted["id"])
        if not (gpu and gpu.has(tier, count, cuda)):
            raise self.SOLD_OUT
        centres = [each for each in gpu.centres if each in body.get("dataCenterIds", [each])]
        for volume, _ in self._mounts(account, body):
            if tier != "SECURE":
                raise _refusal(400, "network volumes are for the Secure Cloud")
            centres = [each for each in centres if each == volume.centre]
        if tier == "SECURE" and not centres:
            raise self.SOLD_OUT
        keys = re.findall(r"(?:ssh|ecdsa)-\S+ AAAA[\w+/=]+", " ".join(body.get("cmd", ())))
        pod = Pod(_new_id(), account, wanted, keys, "PROVISIONING", request=body)
        pod.cost = round(gpu.prices[tier] * count + (self.surcharges or [0]).pop(0), 4)
        pod.centre = centres[0] if tier == "SECURE" else None
        if self.detours:
            pod.centre = self.detours.pop(0)
        pod.error = (self.start_errors or [None]).pop(0)
        # The host's runtime holds the image's CUDA against its driver's.
        needed = re.search(r"cuda:(\d+\.\d+)", body["image"])
        if needed and version_of(needed[1]) > version_of(gpu.cuda[tier]):
            pod.error = f"nvidia-container-cli: unsatisfied condition: cuda>={needed[1]}"
        pod.note(f"create container {body['image']}")
        self.deployments.append(pod)
        return pod

    def _mounts(self, account, body):
        volumes = {each.id: each for each in self.volumes if each.account == account}
        mounts = body.get("mounts", {}).get("network", [])
        if any(mount["volumeId"] not in volumes for mount in mounts):
            raise _refusal(404, "network volume not found")
        return [(volumes[mount["volumeId"]], mount["path"]) for mount in mounts]

    def _read(self, pod):
        """Return a pod's record, and move the pod on by one step."""
        for _ in range(getattr(pod.host, "starts", 0) - pod.starts):
            self._note_start(pod)
        shown = _shown(pod)
        if pod.status in self.held:
            return shown
        if pod.status == "PROVISIONING":
            pod.status = "PULLING"
        elif pod.status == "PULLING":
            self._start(pod)
        else:
            pod.uptime += 60
        return shown

    def _note_start(self, pod):
        pod.note(f"start container for {pod.request['image']}: begin")
        pod.starts, pod.uptime = pod.starts + 1, 0

    def _start(self, pod):
        request = pod.request
        self._note_start(pod)
        if pod.error:
            return pod.note(f"error starting container: {pod.error}")
        own = {"RUNPOD_POD_ID": pod.id, "RUNPOD_API_KEY": pod.key, "RUNPOD_DC_ID": pod.centre or ""}
        env = {**request.get("env", {}), **own, "RUNPOD_GPU_COUNT": str(pod.offer.get("count", 1))}
        command = [*request.get("entrypoint", ()), *request.get("cmd", ())]
        shares = [f"{each.folder}:{path}:rw" for each, path in self._mounts(pod.account, request)]
        if self.make_host:
            pod.host = self.make_host(request["image"], command, env, shares, restarts=True).boot()
        pod.status = "RUNNING"
        return None


def _require_fields(body, allowed, needed=_VOLUME_FIELDS):
    errors = [f"$: additional properties '{key}' not allowed" for key in set(body) - allowed]
    errors += [f"$: missing property '{key}'" for key in set(needed) - set(body)]
    if errors:
        raise _refusal(422, "invalid body", errors=errors)


def _new_id():
    return "p" + secrets.token_hex(7)[1:]


def _events(pod, query):
    lines = pod.system_log
    if query.get("source") == "container":
        lines = [(time.time(), line) for line in (pod.host.log() if pod.host else "").splitlines()]
    events = [": connected\n\n"]
    for moment, line in lines[-int(query.get("tail", 100)) :]:
        stamp = time.strftime("%Y-%m-%dT%H:%M:%S.000000001Z", time.gmtime(moment))
        data = json.dumps({"source": query.get("source"), "line": line, "ts": stamp})
        events.append(f"id: {stamp}\ndata: {data}\n\n")
    return "".join(events).encode()


def _shown(pod):
    request, running = pod.request, pod.status == "RUNNING"
    direct = None
    if running and "22/tcp" in request.get("ports", ()):
        host, port = (pod.host.address, pod.host.port) if pod.host else ("127.0.0.1", 1)
        direct = port and {"host": host, "port": port, "username": "root"}
    return {
        "id": pod.id,
        "status": "RUNNING" if pod.status == "PULLING" else pod.status,
        **{key: request.get(key) for key in ("name", "image", "disk", "env", "ports", "mounts")},
        "cloud": request.get("cloud", "SECURE"),
        "gpu": {"id": pod.offer["id"], "count": pod.offer.get("count", 1), "memory": 50},
        "cost": 0 if pod.status == "EXITED" else pod.cost,
        "dataCenterId": pod.centre,
        "cudaVersion": None,
        "ssh": {"direct": direct, "proxy": {"host": "proxy.invalid", "port": 22}},
        "runtime": {"uptime": pod.uptime} if running else None,
    }
