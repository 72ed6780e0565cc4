"""A registry that has every image but those named in `missing`. It holds only their manifests."""

import hashlib
import json
import os

from tests.standins.web import StandIn

URL_VARIABLE = "TEST_REGISTRY_URL"


def default_mirrors():
    """What a stack gets while a cloud of containers runs, so that no real registry is asked."""
    url = os.environ.get(URL_VARIABLE)
    return _mirrors_at(url) if url else {}


def _mirrors_at(url):
    return {"images": f"{url}/ggml-org/llama.cpp", "cuda_images": f"{url}/nvidia/cuda"}


class ImageRegistry(StandIn):
    def __init__(self, address):
        super().__init__(address)
        self.missing = set()
        """Tags."""
        self.tags = []
        """What it lists."""
        self.pushes = 0
        """Raise it, and every tag moves to another digest."""
        self.host = self.url.removeprefix("http://")
        self.mirrors = _mirrors_at(self.url)

    def digest(self, tag):
        return f"sha256:{hashlib.sha256(self._manifest(tag)).hexdigest()}"

    def handle(self, exchange):
        if exchange.route == "/token":
            return exchange.reply(200, {"token": "anyone"})
        if exchange.headers.get("Authorization") != "Bearer anyone":
            challenge = f'Bearer realm="{self.url}/token",scope="pull"'
            return exchange.reply(401, headers={"WWW-Authenticate": challenge})
        if exchange.route.endswith("/tags/list"):
            return exchange.reply(200, {"tags": self.tags})
        _, found, tag = exchange.route.partition("/manifests/")
        if not found or tag in self.missing or "index" not in exchange.headers.get("Accept", ""):
            return exchange.reply(404, {"errors": [{"code": "MANIFEST_UNKNOWN"}]})
        return exchange.reply(200, self._manifest(tag), {"Docker-Content-Digest": self.digest(tag)})

    def _manifest(self, tag):
        notes = {"tag": tag, "push": str(self.pushes)}
        return json.dumps({"schemaVersion": 2, "manifests": [], "annotations": notes}).encode()
