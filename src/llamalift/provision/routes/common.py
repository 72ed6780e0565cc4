"""What the routes share."""

from typing import Any

from llamalift.errors import LlamaliftError
from llamalift.plan.routes import bindings
from llamalift.plan.routes.toolkits import cuda_versions, toolkit_kind
from llamalift.provision.builds import VULKAN_FOLDER, Build, build_with, finished_build
from llamalift.provision.context import StepContext


def choose(setup: StepContext, kind: str, path: str, **more: Any) -> bool:
    """Make it the engine that the next server runs. Returns whether it is there."""
    about = {"kind": kind, "install": setup.route, "backend": setup.backend, **more}
    about["version"] = setup.observed.get("default_version") or setup.wanted_version()
    digest = setup.plan.engine_digest()
    setup.found.pop("engine", None)
    return bool(setup.agent.call("choose_engine", path=path, plan=digest, **about))


def require(setup: StepContext, kind: str, path: str, **more: Any) -> None:
    if not choose(setup, kind, path, **more):
        raise LlamaliftError(f"The install made no {path}. Check engine.version.")


def describe(setup: StepContext) -> dict[str, Any]:
    """The chosen engine: whether it `runs`, its `help` and its `listing` of devices."""
    if "engine" not in setup.found:
        setup.found["engine"] = setup.agent.call("engine", plan=setup.plan.engine_digest())
    if setup.found["engine"] is None:
        raise LlamaliftError("The host has no engine for this stack. Run the step engine first.")
    return dict(setup.found["engine"])


def cuda_kind(setup: StepContext) -> str:
    toolkit = setup.plan.engine.toolkit
    finished = setup.route == "wheel" or (toolkit == "minimal" and finished_build(setup))
    return "runtime" if finished else toolkit_kind(setup.plan)


def cuda_choices(setup: StepContext) -> list[str]:
    """The CUDA versions that would do, best first."""
    if (found := finished_build(setup)) and found.build.cuda:
        return [found.build.cuda]
    return cuda_versions(setup.plan, setup.facts, setup.route, setup.locked.cuda)


def cuda_on_host(setup: StepContext) -> str | None:
    """The best of those for which the host has what the route needs."""
    choices, kind = cuda_choices(setup), cuda_kind(setup)
    present = setup.agent.call("toolkits", kind=kind)
    if setup.route == "wheel":
        return bindings.first_runnable(choices, present)
    # A build finds its libraries by their path, whether the loader knows them or not.
    whole = setup.facts.toolkits.get("minimal", ()) if kind == "runtime" else ()
    return next((version for version in choices if version in [*present, *whole]), None)


def require_cuda(setup: StepContext) -> str:
    if version := cuda_on_host(setup):
        return version
    raise LlamaliftError("The host has no CUDA that suits. Run the step cuda first.")


def current_build(setup: StepContext) -> Build:
    """The source build that the host has, or is ready to make."""
    agent, backend = setup.agent, setup.backend
    no_vulkan = backend == "vulkan" and agent.call("installed", folder=VULKAN_FOLDER) is None
    if no_vulkan or (backend == "rocm" and not agent.call("rocm")):
        raise LlamaliftError(f"The host cannot compile for {backend}. Run the step sdk first.")
    return build_with(setup, require_cuda(setup) if backend == "cuda" else None)
