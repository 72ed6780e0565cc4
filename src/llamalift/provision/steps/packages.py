"""Steps that install what a route needs beside CUDA: tools, Docker, ROCm or Vulkan."""

from dataclasses import replace

from llamalift.errors import LlamaliftError
from llamalift.onhost.install.debian import apt
from llamalift.onhost.install.docker import make_ready, read_state
from llamalift.onhost.system import operations
from llamalift.onhost.system.facts import find_missing_programs, find_rocm
from llamalift.plan.routes.docker import uses_nvidia
from llamalift.plan.routes.source import ROCM_SDK, VULKAN_SDK
from llamalift.provision.context import Outcome, StepContext
from llamalift.provision.engine.builds import VULKAN_FOLDER
from llamalift.provision.engine.conda_packages import install_conda_packages
from llamalift.provision.engine.toolkits import is_compile_spared
from llamalift.provision.routes.selection import needed_programs, server_programs
from llamalift.values.progress import Report


def needs_tools(context: StepContext) -> bool:
    """Return whether the route or the server needs any program on the host."""
    return bool(_programs(context))


def install_tools(context: StepContext, report: Report) -> Outcome:
    """Install the route's programs: the build tools, Python's venv, or Docker."""
    agent = context.agent
    needed = _programs(context)
    missing = agent.call(find_missing_programs, programs=list(needed))
    if not missing and "apt-tools" not in agent.call(operations.list_running):
        return Outcome(changed=False, text=f"the host has {', '.join(needed)}")
    packages = [needed[program] for program in missing or needed]
    agent.start(apt.install, name="apt-tools", report=report)(
        packages=packages, lock_timeout=context.plan.timeouts.apt_lock
    )
    if missing := agent.call(find_missing_programs, programs=list(needed)):
        raise LlamaliftError(
            f"apt ended well, yet the host has no {missing[0]}.", remedy="Reinstall it."
        )
    return Outcome(changed=True, text=f"installed {', '.join(packages)}")


def start_docker(context: StepContext, report: Report) -> Outcome:
    """Start Docker, with NVIDIA's Container Toolkit where the GPU needs it."""
    agent = context.agent
    nvidia = uses_nvidia(context.facts, context.backend)
    if agent.call(find_missing_programs, programs=["docker"]):
        raise LlamaliftError("The host has no Docker.", remedy="Run the step tools first.")
    found = agent.call(read_state, as_root=context.as_unit)
    # `--gpus` needs only the toolkit, so a Docker that is in use is not restarted for the runtime.
    settled = found["knows_nvidia"] or found["busy"] or not context.as_unit
    ready = found["running"] and (not nvidia or (found["toolkit"] and settled))
    with_toolkit = ", with NVIDIA's Container Toolkit" if nvidia else ""
    if ready and "apt-docker" not in agent.call(operations.list_running):
        return Outcome(changed=False, text=f"Docker runs{with_toolkit}")
    agent.start(make_ready, name="apt-docker", report=report)(
        nvidia=nvidia,
        lock_timeout=context.plan.timeouts.apt_lock,
    )
    return Outcome(changed=True, text=f"started Docker{with_toolkit}")


def needs_sdk(context: StepContext) -> bool:
    """Return whether the backend has a compiler other than CUDA's."""
    return context.backend in ("rocm", "vulkan")


def install_sdk(context: StepContext, report: Report) -> Outcome:
    """Install what compiles for ROCm or Vulkan."""
    if context.backend == "vulkan":
        outcome = install_conda_packages(context, "sdk", VULKAN_FOLDER, list(VULKAN_SDK), report)
        return replace(outcome, text=f"Vulkan's headers and shader compiler {outcome.text}")
    agent = context.agent
    folder = agent.call(find_rocm)
    if folder and "apt-sdk" not in agent.call(operations.list_running):
        return Outcome(changed=False, text=f"ROCm is in {folder}")
    agent.start(apt.install, name="apt-sdk", report=report)(
        packages=list(ROCM_SDK),
        lock_timeout=context.plan.timeouts.apt_lock,
        if_absent="The host has no ROCm under /opt, and apt does not list AMD's repository. "
        "Add that, or use install: docker, whose image holds ROCm.",
    )
    return Outcome(changed=True, text=f"installed {', '.join(ROCM_SDK)}")


def _programs(context: StepContext) -> dict[str, str]:
    if is_compile_spared(context):
        return server_programs(context.plan.engine)
    return needed_programs(context.plan, context.route.name, context.facts)
