"""Asking the registry of llama.cpp's images what it holds."""

from __future__ import annotations

import json
import re
from typing import TYPE_CHECKING
from urllib.parse import urlencode, urljoin, urlsplit

from llamalift.errors import LlamaliftError
from llamalift.models import web

if TYPE_CHECKING:
    import httpx

_MANIFESTS = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)


def lacks_image(repository: str, reference: str) -> bool:
    """Return whether the registry says that it has no such tag or digest."""
    url = f"{_api(repository)}/manifests/{reference}"
    # Any other refusal may be a private mirror's, which only the host can log in to.
    return _get(url, {"Accept": ", ".join(_MANIFESTS)}).status_code == 404


def list_tags(repository: str) -> list[str]:
    """Return all of the repository's tags."""
    tags: list[str] = []
    url, headers = f"{_api(repository)}/tags/list?n=1000", {"Accept": "application/json"}
    while True:
        response = _get(url, headers)
        try:
            tags += json.loads(response.content)["tags"]
        except (ValueError, KeyError, TypeError):
            raise LlamaliftError(
                f"Cannot list the images of {repository} (HTTP {response.status_code}). Check "
                "mirrors.images, or name a build in engine.version."
            ) from None
        if "next" not in response.links:
            return tags
        url = urljoin(url, response.links["next"]["url"])


def _api(repository: str) -> str:
    parts = urlsplit(repository)
    return f"{parts.scheme}://{parts.netloc}/v2{parts.path}"


def _get(url: str, headers: dict[str, str]) -> httpx.Response:
    """Even a public image takes a token, which anyone may have. It is kept in `headers`."""
    with web.get(url, headers) as response:
        response.read()
    challenge = response.headers.get("WWW-Authenticate", "")
    if response.status_code == 401 and (token := _anonymous_token(challenge)):
        headers["Authorization"] = f"Bearer {token}"
        with web.get(url, headers) as response:
            response.read()
    return response


def _anonymous_token(challenge: str) -> str | None:
    asked = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
    if not (challenge.startswith("Bearer") and asked.get("realm", "").startswith("http")):
        return None
    realm = asked.pop("realm")
    with web.get(f"{realm}?{urlencode(asked)}", {}) as response:
        match = re.search(rb'"(?:access_)?token": *"([^"]+)"', response.read())
    return match[1].decode() if match else None
