"""What `engine.version` means: a build of llama.cpp, and its commit. The lock keeps the answers."""

import logging
import os
import re
import shutil
import subprocess

from llamalift.errors import BadInput, LlamaliftError
from llamalift.onhost.download.proxies import suspect_variables
from llamalift.plan.routes.choice import needs_commit, possible_routes
from llamalift.plan.routes.versions import PINNED_SOURCE, pinned_version
from llamalift.spec.routes import Backend
from llamalift.spec.sections.engine import LATEST
from llamalift.spec.stack import Spec
from llamalift.values.catalog.builds import COMMITS, RELEASES, build_number
from llamalift.values.lock import LockedEngine, LockedRelease, Resolved

_log = logging.getLogger(__name__)

_DEFAULT = "default"
_BUILD = re.compile(r"b\d+")


def resolve_release(spec: Spec, locked: Resolved) -> LockedRelease | None:
    """Return what the stack's `latest` or vX.Y.Z means, or the default of its route."""
    engine = spec.engine
    name = spec.engine.version
    if name is None:
        return _default_release(spec, locked)
    if name != LATEST and not name.startswith("v"):
        return None
    # The bindings count their releases apart, so a change of server is a change of name.
    if locked.release and locked.release.name == name:
        was_of_bindings = not locked.release.version.startswith("b")
        if was_of_bindings == engine.bindings:
            return locked.release
    if name == LATEST:
        return LockedRelease(name=name, version=_latest(spec))
    return LockedRelease(name=name, version=RELEASES.get(name) or _build_of(spec, name))


def resolve_commit(spec: Spec, locked: LockedEngine | None) -> LockedEngine:
    """Return the commit to compile. The spec's version is a build by now."""
    version = spec.engine.version
    if version is None:
        # The default of an earlier day stays, but not a version that the stack has ceased to name.
        return locked if locked and not locked.named else PINNED_SOURCE
    if locked and locked.version == version:
        return locked.model_copy(update={"named": True})
    commit = COMMITS.get(version) or _commit_of(spec, version)
    return LockedEngine(version=version, commit=commit, named=True)


def _default_release(spec: Spec, locked: Resolved) -> LockedRelease | None:
    """Return the default version of the stack's first route, unless a commit pins the engine.

    With this in the plan, `lock` moves a running server to today's default, as for a commit.
    """
    route = possible_routes(spec.engine)[0]
    version = pinned_version(spec.engine, route)
    if needs_commit(spec.engine) or version is None:
        return None
    if locked.release and (locked.release.name, locked.release.route) == (_DEFAULT, route):
        return locked.release
    # A lock that has no release leaves the version to what it observed.
    if locked.models and locked.release is None:
        return None
    return LockedRelease(name=_DEFAULT, version=version, route=route)


def _latest(spec: Spec) -> str:
    """Return the newest version of the first route that the stack allows."""
    # The routes are slow to load, and a locked stack does not need them here.
    from llamalift.provision.routes.published import latest_version

    if version := latest_version(spec, _backend(spec)):
        return version
    builds = [name for name in _tags(spec, "b*") if _BUILD.fullmatch(name)]
    if not builds:
        raise LlamaliftError(
            f"{spec.mirrors.llama_cpp} lists no build.",
            remedy="Check `mirrors`, or name a version.",
        )
    return max(builds, key=build_number)


def _backend(spec: Spec) -> Backend:
    if spec.engine.rpc:
        return "rpc"
    return "cuda" if spec.engine.backend == "auto" else spec.engine.backend


def _build_of(spec: Spec, release: str) -> str:
    """Return the build of a stable release, which is a second tag on some build's commit."""
    commit = _commit_of(spec, release)
    for name, tagged in _tags(spec, "b*").items():
        if tagged == commit and _BUILD.fullmatch(name):
            return name
    raise BadInput(
        f"engine.version: no build of llama.cpp has the commit of {release}.",
        remedy=f"Name a build, such as {PINNED_SOURCE.version}.",
    )


def _commit_of(spec: Spec, tag: str) -> str:
    if commit := _tags(spec, tag).get(tag):
        return commit
    raise BadInput(
        f"engine.version: llama.cpp has no release {tag}.",
        remedy="Choose one of its tags, or leave the key out.",
    )


def _tags(spec: Spec, pattern: str) -> dict[str, str]:
    """Return the repository's tags that match, each with its commit."""
    repository = spec.mirrors.llama_cpp
    references = f"refs/tags/{pattern}"
    if not shutil.which("git"):
        raise LlamaliftError(
            f"Looking up llama.cpp {spec.engine.version} needs git.", remedy="Install it."
        )
    _log.debug("git ls-remote")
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
            f"Cannot list the tags of {repository}{suspect_variables(repository)}.",
            remedy="Check the network and mirrors.llama_cpp.",
        ) from None
    # An annotated tag has a second line, which names the commit.
    rows = re.findall(r"(?m)^(\w+)\trefs/tags/([^\s^]+)", listing)
    return {name: commit for commit, name in rows}
