"""What a source build is known by, and whether one can be had without compiling."""

from llamalift.onhost.install.archive import find_origins
from llamalift.onhost.system.facts import find_rocm
from llamalift.plan.routes.quantizer import quantizer_type
from llamalift.plan.routes.source import Build, common_options, host_options, server_options
from llamalift.plan.routes.toolkits import cuda_versions
from llamalift.provision.context import FinishedBuild, StepContext
from llamalift.provision.local_cache import place_engine
from llamalift.storage.builds import BucketStore, FolderStore
from llamalift.values.lock import LockedEngine

VULKAN_FOLDER = "sdk/vulkan"


def pinned_source(context: StepContext) -> LockedEngine:
    """Return the commit of llama.cpp to compile."""
    assert context.plan.source is not None, "the plan pins a commit for a route that compiles"
    return context.plan.source


def build_with(context: StepContext, cuda_version: str | None) -> Build:
    """Return the build that this host would make with a version of CUDA."""
    plan = context.plan
    facts = context.facts
    sdk = _find_sdk(context, cuda_version)
    if plan.engine.bindings:
        options = common_options(plan, facts, context.backend, sdk)
        source = {"bindings": context.pin_version(), "python": facts.python}
    else:
        pinned = pinned_source(context)
        options = server_options(plan, pinned, facts, context.backend, sdk)
        source = {"commit": pinned.commit}
    # llama.cpp compiles for the very CPU that it finds.
    host = {"os": f"{facts.system} {facts.system_version} {facts.arch}", "cpu": facts.cpu}
    if plan.job is not None:
        host["modules"] = " ".join(plan.job.allocation.modules)
    built_for: dict[str, object] = {**source, **host, "cuda": cuda_version, "options": options}
    if any(map(quantizer_type, plan.parts_made_on_machine)) and not plan.engine.bindings:
        built_for["tools"] = ["llama-quantize"]
    # These stay out of the key, so that builds which were cached without them are still found.
    return Build(cuda_version, [*host_options(facts, context.backend), *options], built_for)


def place_build(context: StepContext, cuda_version: str | None) -> Build:
    """Return what `build_with` does. On this computer, its folder is then a link to the cache."""
    build = build_with(context, cuda_version)
    if context.plan.engine.bindings:
        name = f"llama-cpp-python {context.pin_version()}"
    else:
        name = f"llama.cpp {pinned_source(context).version}"
    place_engine(context, build.folder, f"{name}, compiled for {context.backend}")
    return build


def build_cache(context: StepContext) -> FolderStore | BucketStore | None:
    """Return where builds are kept between machines, if the stack keeps them."""
    wanted = context.plan.cache
    # A cluster keeps its builds itself.
    if not wanted.builds or context.plan.machine.kind.is_on_cluster:
        return None
    return BucketStore(wanted.bucket) if wanted.bucket else FolderStore()


def finished_build(context: StepContext) -> FinishedBuild | None:
    """Return the build that the host or the cache has, which spares the compiler and toolkit."""
    found = context.found
    if not found.has_looked_for_build:
        found.finished_build = _find_build(context) if context.route.compiles else None
        found.has_looked_for_build = True
    return found.finished_build


def _find_build(context: StepContext) -> FinishedBuild | None:
    builds = [place_build(context, version) for version in _cuda_versions(context)]
    on_host = context.agent.call(find_origins, folders=[build.folder for build in builds])
    for build in builds:
        if build.folder in on_host:
            return FinishedBuild(build, None)
    if store := build_cache(context):
        for build in builds:
            if manifest := store.find(build.key):
                return FinishedBuild(build, manifest)
    return None


def _find_sdk(context: StepContext, cuda_version: str | None) -> str | None:
    """Return the folder of the backend's compiler and libraries."""
    if context.backend == "rocm":
        return context.agent.call(find_rocm)
    if context.backend == "vulkan":
        return f"{context.agent.root}/{VULKAN_FOLDER}"
    if cuda_version is None:
        return None
    return context.facts.cuda_modules.get(cuda_version, f"/usr/local/cuda-{cuda_version}")


def _cuda_versions(context: StepContext) -> list[str | None]:
    if context.backend != "cuda":
        return [None]
    locked = context.locked.cuda
    suitable = cuda_versions(context.plan, context.facts, context.route.name, locked)
    return [locked] if locked in suitable else list(suitable)
