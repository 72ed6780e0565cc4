"""What the routes share."""

from typing import Any

from llamalift.errors import LlamaliftError
from llamalift.plan import bindings, cuda
from llamalift.provision.setup import Setup

VULKAN_FOLDER = "sdk/vulkan"


def choose(setup: Setup, kind: str, path: str, **more: Any) -> bool:
    """Make it the engine that the next server runs. Returns whether it is there."""
    about = {"kind": kind, "install": setup.route, "backend": setup.backend, **more}
    digest = setup.plan.engine_digest()
    return bool(setup.agent.call("choose_engine", path=path, plan=digest, **about))


def require(setup: Setup, kind: str, path: str, **more: Any) -> None:
    if not choose(setup, kind, path, **more):
        raise LlamaliftError(f"The install made no {path}. Check engine.version.")


def cuda_kind(setup: Setup) -> str:
    return "runtime" if setup.route == "wheel" else setup.plan.engine.toolkit


def cuda_choices(setup: Setup) -> list[str]:
    """The CUDA versions that would do, best first."""
    locked, named = setup.locked.cuda, setup.plan.engine.cuda
    if setup.route == "wheel":
        return bindings.wheel_cudas(setup.facts, locked, named)
    return cuda.suitable_toolkits(setup.facts.driver, locked, named)


def cuda_on_host(setup: Setup) -> str | None:
    """The best of those for which the host has what the route needs."""
    choices, present = cuda_choices(setup), setup.agent.call("toolkits", kind=cuda_kind(setup))
    if setup.route == "wheel":
        return bindings.first_runnable(choices, present)
    return next((version for version in choices if version in present), None)


def require_cuda(setup: Setup) -> str:
    if version := cuda_on_host(setup):
        return version
    raise LlamaliftError("The host has no CUDA that suits. Run the step cuda first.")


def sdk_folder(setup: Setup) -> str | None:
    """Where the backend's compiler lies."""
    agent = setup.agent
    if setup.backend == "cuda":
        return f"/usr/local/cuda-{require_cuda(setup)}"
    if setup.backend == "vulkan" and agent.call("installed", folder=VULKAN_FOLDER) is not None:
        return f"{agent.root}/{VULKAN_FOLDER}"
    if setup.backend == "rocm" and (folder := agent.call("rocm")):
        return str(folder)
    if setup.backend in ("rocm", "vulkan"):
        raise LlamaliftError(
            f"The host cannot compile for {setup.backend}. Run the step sdk first."
        )
    return None
