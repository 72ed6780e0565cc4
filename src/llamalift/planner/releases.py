"""What `engine.version` means: a build of llama.cpp, and its commit. The lock keeps the answers."""

import os
import re
import shutil
import subprocess

from llamalift.errors import BadInput, LlamaliftError
from llamalift.models.sources import url
from llamalift.onhost.download.proxies import suspect_variables
from llamalift.plan.routes.choice import possible_routes
from llamalift.plan.routes.forecast import ordinary_facts
from llamalift.plan.routes.prebuilt import bucket_url
from llamalift.plan.routes.versions import PINNED_SOURCE, pinned_version
from llamalift.spec.sections.engine import LATEST, ROUTES, Backend
from llamalift.spec.stack import Spec
from llamalift.values.builds import COMMITS, RELEASES, build_number, release_numbers
from llamalift.values.lock import LockedEngine, LockedRelease, Resolved

_DEFAULT = "default"
_BUILD = re.compile(r"b\d+")


def resolve_release(spec: Spec, locked: Resolved) -> LockedRelease | None:
    """Return what the stack's `latest` or vX.Y.Z means, or the default of its route."""
    engine, name = spec.engine, spec.engine.version
    if name is None:
        return _default_release(spec, locked)
    if name != LATEST and not name.startswith("v"):
        return None
    # The bindings count their releases apart, so a change of server is a change of name.
    same_server = locked.release and engine.bindings != locked.release.version.startswith("b")
    if locked.release and locked.release.name == name and same_server:
        return locked.release
    version = _latest(spec) if name == LATEST else RELEASES.get(name) or _build_of(spec, name)
    return LockedRelease(name=name, version=version)


def resolve_commit(spec: Spec, locked: LockedEngine | None) -> LockedEngine:
    """Return the commit to compile. The spec's version is a build by now."""
    version = spec.engine.version
    if locked and (locked.version == version or not (version or locked.named)):
        return locked.model_copy(update={"named": bool(version)})
    if version is None:
        return PINNED_SOURCE
    commit = COMMITS.get(version) or _commit_of(spec, version)
    return LockedEngine(version=version, commit=commit, named=True)


def _default_release(spec: Spec, locked: Resolved) -> LockedRelease | None:
    """With this in the plan, `lock` moves a running server to today's default, as for a commit."""
    engine, routes = spec.engine, possible_routes(spec.engine)
    has_commit = "source" in routes and not engine.bindings
    version = pinned_version(engine, routes[0])
    if has_commit or version is None:
        return None
    if locked.release and (locked.release.name, locked.release.route) == (_DEFAULT, routes[0]):
        return locked.release
    # A lock that has no release leaves the version to what it observed.
    if locked.models and locked.release is None:
        return None
    return LockedRelease(name=_DEFAULT, version=version, route=routes[0])


def _latest(spec: Spec) -> str:
    """The newest version of the first route that the stack allows."""
    engine, backend = spec.engine, _backend(spec)
    routes = [route for route in possible_routes(engine) if backend in ROUTES[engine.server][route]]
    if engine.bindings:
        return _latest_bindings(spec, backend)
    if "prebuilt" in routes:
        # With auto, a mirror that has no programs leaves the other routes.
        if version := _latest_program(spec):
            return version
        if engine.install == "prebuilt":
            raise LlamaliftError(
                f"{bucket_url(spec.mirrors)}/latest names no build. Check "
                "mirrors.prebuilt, or name a build in engine.version."
            )
    elif "conda" in routes:
        from llamalift.provision.conda import find_build

        # conda-forge builds each version for Linux and for Macs together.
        flavour: Backend = "cuda" if backend == "cuda" else "cpu"
        return find_build(None, flavour, ordinary_facts(), spec.mirrors.conda)
    elif routes == ["docker"]:
        return _latest_image(spec, backend)
    return _newest(
        [name for name in _tags(spec, "b*") if _BUILD.fullmatch(name)], spec.mirrors.llama_cpp
    )


def _backend(spec: Spec) -> Backend:
    if spec.engine.rpc:
        return "rpc"
    return "cuda" if spec.engine.backend == "auto" else spec.engine.backend


def _latest_program(spec: Spec) -> str | None:
    try:
        name = url.read_url(f"{bucket_url(spec.mirrors)}/latest", 0, 64).decode(errors="replace")
    except BadInput:  # the server answered, and has no such file
        return None
    return name.strip() if _BUILD.fullmatch(name.strip()) else None


def _latest_image(spec: Spec, backend: Backend) -> str:
    from llamalift.provision.routes.registry import list_tags

    prefix = "server-" if backend in ("cpu", "rpc") else f"server-{backend}-"
    names = [tag.removeprefix(prefix) for tag in list_tags(spec.mirrors.images)]
    return _newest([name for name in names if _BUILD.fullmatch(name)], spec.mirrors.images)


def _latest_bindings(spec: Spec, backend: Backend) -> str:
    from llamalift.provision.routes.published import wheel_releases

    # Not every release gets CUDA wheels.
    index = f"{spec.mirrors.wheels}/{'cu125' if backend == 'cuda' else 'cpu'}"
    if releases := wheel_releases(index):
        return max(releases, key=release_numbers)
    raise LlamaliftError(f"{index} lists no release. Check mirrors.wheels, or name a version.")


def _newest(builds: list[str], where: str) -> str:
    if not builds:
        raise LlamaliftError(f"{where} lists no build. Check `mirrors`, or name a version.")
    return max(builds, key=build_number)


def _build_of(spec: Spec, release: str) -> str:
    """A stable release is a second tag on some build's commit."""
    commit = _commit_of(spec, release)
    for name, tagged in _tags(spec, "b*").items():
        if tagged == commit and _BUILD.fullmatch(name):
            return name
    raise BadInput(
        f"engine.version: no build of llama.cpp has the commit of {release}. Name a build, such as "
        f"{PINNED_SOURCE.version}."
    )


def _commit_of(spec: Spec, tag: str) -> str:
    if commit := _tags(spec, tag).get(tag):
        return commit
    raise BadInput(
        f"engine.version: llama.cpp has no release {tag}. Choose one of its tags, or leave the "
        "key out."
    )


def _tags(spec: Spec, pattern: str) -> dict[str, str]:
    """The repository's tags that match, each with its commit."""
    repository, references = spec.mirrors.llama_cpp, f"refs/tags/{pattern}"
    if not shutil.which("git"):
        raise LlamaliftError(f"Looking up llama.cpp {spec.engine.version} needs git. Install it.")
    try:
        listing = subprocess.run(
            ["git", "ls-remote", "--tags", "--", repository, references, f"{references}^{{}}"],
            env={**os.environ, "GIT_TERMINAL_PROMPT": "0"},
            capture_output=True,
            check=True,
            text=True,
            timeout=spec.timeouts.stall,
        ).stdout
    except subprocess.SubprocessError:
        raise LlamaliftError(
            f"Cannot list the tags of {repository}{suspect_variables(repository)}. Check the "
            "network and mirrors.llama_cpp."
        ) from None
    # An annotated tag has a second line, which names the commit.
    rows = re.findall(r"(?m)^(\w+)\trefs/tags/([^\s^]+)", listing)
    return {name: commit for commit, name in rows}
