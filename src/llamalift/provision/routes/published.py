"""Whether a route has the engine that a stack wants, asked before anything is rented."""

import re
from dataclasses import dataclass

from llamalift.debug import suppress
from llamalift.errors import BadInput, LlamaliftError
from llamalift.models.sources import url as web
from llamalift.plan.backend import choose_backend
from llamalift.plan.plan import Plan
from llamalift.plan.routes import bindings, docker, prebuilt
from llamalift.plan.routes.choice import Choice
from llamalift.plan.routes.forecast import forecast, rented_facts
from llamalift.plan.routes.toolkits import cuda_versions
from llamalift.plan.routes.versions import build_in, route_version
from llamalift.plan.server.build_flags import require_flags_of
from llamalift.plan.support import cannot_serve
from llamalift.provision.routes import registry
from llamalift.spec.sections.engine import Route
from llamalift.values.facts import Facts
from llamalift.values.machine import Offer


class NotPublished(BadInput):
    """A route lacks the engine. The message is a clause that says so."""


@dataclass(frozen=True)
class Expected:
    """What a machine of some offer would install."""

    choice: Choice
    version: str | None


def expected_engine(plan: Plan, offer: Offer) -> Expected:
    """Return the first route that has the engine. Raises if the stack or its lock allow none.

    It also raises if that build would exit on a model's `extra_args`.
    """
    missing: dict[Route, str] = {}
    while True:
        choice = forecast(plan, offer, missing)
        try:
            version = _published_version(plan, choice.route, rented_facts(offer))
        except NotPublished as reason:
            if plan.engine.install != "auto" or choice.route == plan.preferred_install:
                raise BadInput(_refusal(plan, choice.route, str(reason))) from None
            missing[choice.route] = str(reason)
        else:
            require_flags_of(plan, choice.route, version)
            return Expected(choice, version)


def wheel_releases(index: str) -> list[str]:
    """Return the releases of llama-cpp-python that one of its indexes lists."""
    with web.get(f"{index}/llama-cpp-python/", {}) as response:
        page = web.read_answer(response).decode(errors="replace")
    return re.findall(r"llama_cpp_python-(\d+\.\d+\.\d+)-", page)


def _refusal(plan: Plan, route: Route, reason: str) -> str:
    if plan.engine.install == "auto":
        return (
            f"The lock file names install {route}, and {reason}. To let auto choose again, run "
            "`llamalift lock`."
        )
    if plan.engine.version:
        return (
            f"engine.version: {reason}. Not every version is published for each route: choose "
            "another, leave the key out, or use install: auto."
        )
    return f"engine.install: {reason}. Use install: auto, or name another engine.version."


def _published_version(plan: Plan, route: Route, facts: Facts) -> str | None:
    """The pinned image and wheel are known to stay, and a source build's tag is in the plan."""
    version, named, backend = (
        route_version(plan, route),
        plan.engine.version,
        choose_backend(plan, facts),
    )
    if route == "conda":
        return _conda_build(plan, version, facts)
    if route == "prebuilt" and version:
        _require_program(plan, prebuilt.program_path(version, facts))
    elif route == "docker" and named:
        tag = docker.image_tag(named, facts, backend)
        if registry.lacks_image(plan.mirrors.images, tag):
            raise NotPublished(f"there is no image {tag}")
    elif route == "wheel" and named:
        cudas = cuda_versions(plan, facts, route) if backend == "cuda" else [""]
        indexes = (f"{plan.mirrors.wheels}/{bindings.index_name(backend, each)}" for each in cudas)
        if not any(named in wheel_releases(index) for index in indexes):
            raise NotPublished(f"there is no wheel of llama-cpp-python {named}")
    return version


def _require_program(plan: Plan, path: str) -> None:
    """A bucket can lose even a pinned build."""
    url, status = f"{prebuilt.bucket_url(plan.mirrors)}/{path}", None
    # A mirror may be within the host's reach alone.
    with suppress(LlamaliftError), web.get_range(url, 0, 1, {}) as response:
        status = response.status_code
    if status == 404:
        raise NotPublished(f"{path} is not published")


def _conda_build(plan: Plan, version: str | None, facts: Facts) -> str:
    from llamalift.provision.conda import find_build

    backend = choose_backend(plan, facts)
    try:
        found = find_build(version, backend, facts, plan.mirrors.conda)
    except LlamaliftError as error:
        raise NotPublished(f"conda-forge has no such build ({error})") from None
    if reason := cannot_serve(plan, build_in(found), backend):
        raise NotPublished(f"conda-forge's newest build is too old: {reason.rstrip('.')}")
    return found
