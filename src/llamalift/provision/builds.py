"""What a source build is known by, and whether one can be had without compiling."""

from dataclasses import dataclass
from typing import Any

from llamalift.files import fingerprint
from llamalift.plan.routes.source import common_options, host_options, server_options
from llamalift.plan.routes.toolkits import cuda_versions
from llamalift.provision.context import StepContext
from llamalift.storage.builds import BucketStore, FolderStore, Manifest

VULKAN_FOLDER = "sdk/vulkan"


@dataclass(frozen=True)
class Build:
    cuda: str | None
    options: list[str]
    built_for: dict[str, Any]
    """All that the result depends on. The options hold the GPU's architecture."""

    @property
    def key(self) -> str:
        return fingerprint(self.built_for)

    @property
    def folder(self) -> str:
        return f"engines/{self.key}"


@dataclass(frozen=True)
class FinishedBuild:
    build: Build
    manifest: Manifest | None
    """Unset when the host has the build already."""


def build_with(setup: StepContext, cuda_version: str | None) -> Build:
    plan, facts, backend = setup.plan, setup.facts, setup.backend
    sdk = cuda_version and facts.cuda_modules.get(cuda_version, f"/usr/local/cuda-{cuda_version}")
    if backend in ("rocm", "vulkan"):
        sdk = (
            setup.agent.call("rocm") if backend == "rocm" else f"{setup.agent.root}/{VULKAN_FOLDER}"
        )
    if plan.engine.bindings:
        options = common_options(plan, facts, backend, sdk)
        source = {"bindings": setup.version(), "python": facts.python}
    else:
        assert plan.source is not None, "the plan pins a commit for the source route"
        options = server_options(plan, plan.source, facts, backend, sdk)
        source = {"commit": plan.source.commit}
    # llama.cpp compiles for the very CPU that it finds.
    host = {"os": f"{facts.system} {facts.system_version} {facts.arch}", "cpu": facts.cpu}
    if plan.job:
        host["modules"] = " ".join(plan.job.allocation.modules)
    built_for = {**source, **host, "cuda": cuda_version, "options": options}
    # These stay out of the key, so that builds which were cached without them are still found.
    return Build(cuda_version, [*host_options(facts, backend), *options], built_for)


def store_of(setup: StepContext) -> FolderStore | BucketStore | None:
    wanted = setup.plan.cache
    # A cluster keeps its builds itself.
    if not wanted.builds or setup.plan.job:
        return None
    return BucketStore(wanted.bucket) if wanted.bucket else FolderStore()


def finished_build(setup: StepContext) -> FinishedBuild | None:
    """The build that the host or the cache has, which spares the compiler and the toolkit."""
    if "finished_build" not in setup.found:
        setup.found["finished_build"] = _find(setup) if setup.route == "source" else None
    found: FinishedBuild | None = setup.found["finished_build"]
    return found


def compiles(setup: StepContext) -> bool:
    return setup.route == "source" and not finished_build(setup)


def _find(setup: StepContext) -> FinishedBuild | None:
    builds = [build_with(setup, version) for version in _cuda_versions(setup)]
    on_host = setup.agent.call("builds", folders=[build.folder for build in builds])
    if build := next((build for build in builds if build.folder in on_host), None):
        return FinishedBuild(build, None)
    if store := store_of(setup):
        for build in builds:
            if manifest := store.find(build.key):
                return FinishedBuild(build, manifest)
    return None


def _cuda_versions(setup: StepContext) -> list[str | None]:
    if setup.backend != "cuda":
        return [None]
    locked = setup.locked.cuda
    suitable = cuda_versions(setup.plan, setup.facts, "source", locked)
    return [locked] if locked in suitable else list(suitable)
