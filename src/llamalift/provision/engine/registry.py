"""Asking the registry of an image what it holds."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING
from urllib.parse import urlencode, urljoin, urlsplit

from pydantic import BaseModel, ValidationError

from llamalift.debug import hide
from llamalift.errors import LlamaliftError
from llamalift.models.sources import web

if TYPE_CHECKING:
    import httpx

MAX_TAGS = 1_000_000
_REMEDY = "Check mirrors.images, or name a build in engine.version."
_DOCKER_HUB = "docker.io"
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_MANIFESTS = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)


class _Tags(BaseModel):
    tags: list[str]


def lacks_image(repository: str, reference: str) -> bool:
    """Return whether the registry says that it has no such tag or digest."""
    url = f"{_api(repository)}/manifests/{reference}"
    # Any other refusal may be a private mirror's, which only the host can log in to.
    return _get(url, {"Accept": ", ".join(_MANIFESTS)})[0].status_code == 404


def find_digest(repository: str, tag: str) -> str | None:
    """Return the digest that a tag stands for, or None if the registry has no such tag."""
    response, body = _get(f"{_api(repository)}/manifests/{tag}", {"Accept": ", ".join(_MANIFESTS)})
    if response.status_code == 404:
        return None
    if response.status_code != 200 or b"schemaVersion" not in body:
        raise LlamaliftError(f"{response.url.host} gives no digest (HTTP {response.status_code}).")
    told = response.headers.get("Docker-Content-Digest", "")
    return told if _DIGEST.fullmatch(told) else f"sha256:{hashlib.sha256(body).hexdigest()}"


def locate(repository: str, mirrors: Iterable[str]) -> str:
    """Return the address of a repository that is named as Docker takes it.

    It is asked without TLS only if one of the `mirrors` is on the same host, and is asked so.
    """
    host, slash, path = repository.partition("/")
    if not (slash and (host == "localhost" or re.search("[.:]", host))):
        host, path = _DOCKER_HUB, repository
    if host == _DOCKER_HUB and "/" not in path:
        path = f"library/{path}"
    is_plain = any(mirror.startswith(f"http://{host}/") for mirror in mirrors)
    return f"{'http' if is_plain else 'https'}://{host}/{path}"


def list_tags(repository: str) -> list[str]:
    """Return all of the repository's tags."""
    tags: list[str] = []
    url: str | None = f"{_api(repository)}/tags/list?n=1000"
    headers = {"Accept": "application/json"}
    pages = web.Pages(repository, MAX_TAGS, _REMEDY)
    while url:
        response, body = _get(url, headers)
        try:
            page = _Tags.model_validate_json(body).tags
        except ValidationError:
            raise LlamaliftError(
                f"Cannot list the images of {repository} (HTTP {response.status_code}). {_REMEDY}"
            ) from None
        following = response.links.get("next", {}).get("url")
        url = urljoin(url, following) if following else None
        pages.note(page, url)
        tags += page
    return tags


def _api(repository: str) -> str:
    parts = urlsplit(repository)
    host = f"registry-1.{_DOCKER_HUB}" if parts.netloc == _DOCKER_HUB else parts.netloc
    return f"{parts.scheme}://{host}/v2{parts.path}"


def _get(url: str, headers: dict[str, str]) -> tuple[httpx.Response, bytes]:
    """Ask the registry. Even a public image takes a token, which is then kept in `headers`."""
    with web.get(url, headers) as response:
        body = web.read_answer(response)
    challenge = response.headers.get("WWW-Authenticate", "")
    if response.status_code == 401 and (token := _anonymous_token(challenge)):
        headers["Authorization"] = f"Bearer {hide(token)}"
        with web.get(url, headers) as response:
            body = web.read_answer(response)
    return response, body


def _anonymous_token(challenge: str) -> str | None:
    asked = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
    if not (challenge.startswith("Bearer") and asked.get("realm", "").startswith("http")):
        return None
    realm = asked.pop("realm")
    with web.get(f"{realm}?{urlencode(asked)}", {}) as response:
        match = re.search(rb'"(?:access_)?token": *"([!#-~]+)"', web.read_answer(response))
    return match[1].decode() if match else None
