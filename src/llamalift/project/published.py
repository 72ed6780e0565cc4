"""Whether the engine that a stack names has been published, asked before anything is rented."""

import re
from urllib.parse import urlencode, urlsplit

from llamalift.errors import BadInput
from llamalift.models import web
from llamalift.plan import bindings, docker
from llamalift.plan.backend import choose_backend
from llamalift.plan.engine import conda_spec
from llamalift.plan.forecast import forecast, rented_facts
from llamalift.plan.plan import Plan
from llamalift.values.machine import Offer

_MANIFESTS = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)


def require_published(plan: Plan, offer: Offer) -> None:
    """Our own pinned versions are known to exist, and a source build's tag is in the plan."""
    engine, facts = plan.engine, rented_facts(offer)
    if not engine.version:
        return
    route, backend = forecast(plan, offer).route, choose_backend(plan, facts)
    if route == "conda":
        from llamalift.provision.conda import solve

        solve([conda_spec(engine.version, backend)], facts, plan.mirrors.conda, {})
    elif route == "docker":
        _require_image(plan.mirrors.images, docker.image_tag(engine.version, facts, backend))
    elif route == "wheel":
        versions = bindings.wheel_cudas(facts, named=engine.cuda) if backend == "cuda" else [""]
        names = [bindings.index_name(backend, version) for version in versions]
        _require_release([f"{plan.mirrors.wheels}/{name}" for name in names], engine.version)


def _require_image(repository: str, tag: str) -> None:
    parts = urlsplit(repository)
    url = f"{parts.scheme}://{parts.netloc}/v2{parts.path}/manifests/{tag}"
    headers = {"Accept": ", ".join(_MANIFESTS)}
    with web.get(url, headers) as response:
        status, challenge = response.status_code, response.headers.get("WWW-Authenticate", "")
    # Even a public image takes a token, which anyone may have.
    if status == 401 and (token := _anonymous_token(challenge)):
        with web.get(url, {**headers, "Authorization": f"Bearer {token}"}) as response:
            status = response.status_code
    # Any other refusal may be a private mirror's, which the host can log in to and we cannot.
    if status == 404:
        raise BadInput(
            f"engine.version: there is no image {tag}. Not every build has one: choose another, "
            f"leave the key out for {docker.PINNED_IMAGE}, or use install: source."
        )


def _anonymous_token(challenge: str) -> str | None:
    asked = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
    if not (challenge.startswith("Bearer") and asked.get("realm", "").startswith("http")):
        return None
    realm = asked.pop("realm")
    with web.get(f"{realm}?{urlencode(asked)}", {}) as response:
        match = re.search(rb'"(?:access_)?token": *"([^"]+)"', response.read())
    return match[1].decode() if match else None


def _require_release(indexes: list[str], version: str) -> None:
    for index in indexes:
        with web.get(f"{index}/llama-cpp-python/", {}) as response:
            if f"llama_cpp_python-{version}-".encode() in response.read():
                return
    raise BadInput(
        f"engine.version: there is no wheel of llama-cpp-python {version}. Choose another, leave "
        f"the key out for {bindings.PINNED_BINDINGS}, or use install: source."
    )
