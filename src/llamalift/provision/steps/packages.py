"""Steps that install what a route needs beside CUDA: tools, Docker, ROCm or Vulkan."""

from llamalift.errors import LlamaliftError
from llamalift.plan.routes.choice import needed_programs
from llamalift.plan.routes.docker import uses_nvidia
from llamalift.plan.routes.source import ROCM_SDK, VULKAN_SDK
from llamalift.provision.builds import VULKAN_FOLDER, finished_build
from llamalift.provision.context import StepContext
from llamalift.provision.routes import conda
from llamalift.values.progress import Report


def needs_tools(setup: StepContext) -> bool:
    return bool(_programs(setup))


def _programs(setup: StepContext) -> dict[str, str]:
    engine = setup.plan.engine
    # Whoever asks for the full toolkit means to compile with it.
    finished = finished_build(setup) and engine.toolkit == "minimal"
    return needed_programs(engine, "existing" if finished else setup.route, setup.facts.in_job)


def tools(setup: StepContext, report: Report) -> str:
    """Install the route's programs: the build tools, Python's venv, or Docker."""
    agent, needed = setup.agent, _programs(setup)
    missing = agent.call("missing_programs", programs=list(needed))
    if not missing and "apt-tools" not in agent.call("busy"):
        return f"the host has {', '.join(needed)}"
    packages = [needed[program] for program in missing or needed]
    timeout = setup.plan.timeouts.apt_lock
    agent.job("apt-tools", "apt", report, packages=packages, lock_timeout=timeout)
    if missing := agent.call("missing_programs", programs=list(needed)):
        raise LlamaliftError(f"apt ended well, yet the host has no {missing[0]}. Reinstall it.")
    return f"installed {', '.join(packages)}"


def needs_docker(setup: StepContext) -> bool:
    return setup.route == "docker"


def docker(setup: StepContext, report: Report) -> str:
    """Start Docker, with NVIDIA's Container Toolkit where the GPU needs it."""
    agent, nvidia = setup.agent, uses_nvidia(setup.facts, setup.backend)
    if agent.call("missing_programs", programs=["docker"]):
        raise LlamaliftError("The host has no Docker. Run the step tools first.")
    found = agent.call("docker", as_root=setup.as_unit)
    # `--gpus` needs only the toolkit, so a Docker that is in use is not restarted for the runtime.
    settled = found["knows_nvidia"] or found["busy"] or not setup.as_unit
    ready = found["running"] and (not nvidia or (found["toolkit"] and settled))
    with_toolkit = ", with NVIDIA's Container Toolkit" * nvidia
    if ready and "apt-docker" not in agent.call("busy"):
        return f"Docker runs{with_toolkit}"
    timeout = setup.plan.timeouts.apt_lock
    agent.job("apt-docker", "ready_docker", report, nvidia=nvidia, lock_timeout=timeout)
    return f"started Docker{with_toolkit}"


def needs_sdk(setup: StepContext) -> bool:
    return setup.route == "source" and setup.backend in ("rocm", "vulkan")


def sdk(setup: StepContext, report: Report) -> str:
    """Install what compiles for ROCm or Vulkan."""
    if setup.backend == "vulkan":
        outcome = conda.install_packages(setup, "sdk", VULKAN_FOLDER, list(VULKAN_SDK), report)
        return f"Vulkan's headers and shader compiler {outcome}"
    agent = setup.agent
    if (folder := agent.call("rocm")) and "apt-sdk" not in agent.call("busy"):
        return f"ROCm is in {folder}"
    agent.job(
        "apt-sdk",
        "apt",
        report,
        packages=list(ROCM_SDK),
        lock_timeout=setup.plan.timeouts.apt_lock,
        if_absent="The host has no ROCm under /opt, and apt does not list AMD's repository. "
        "Add that, or use install: docker, whose image holds ROCm.",
    )
    return f"installed {', '.join(ROCM_SDK)}"
