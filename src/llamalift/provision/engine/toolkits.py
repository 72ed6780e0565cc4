"""Which CUDA or other SDK a build or a wheel gets on a host."""

from llamalift.errors import LlamaliftError
from llamalift.onhost.install.debian.cuda import list_toolkits
from llamalift.onhost.install.engine import read_notes
from llamalift.onhost.system.facts import find_rocm
from llamalift.plan.routes.bindings import first_runnable
from llamalift.plan.routes.source import Build
from llamalift.plan.routes.toolkits import cuda_versions, toolkit_kind
from llamalift.provision.context import StepContext
from llamalift.provision.engine.builds import VULKAN_FOLDER, finished_build, place_build


def cuda_kind(context: StepContext) -> str:
    """Return how much of the toolkit the host needs. With nothing to compile, the runtime does."""
    if not context.route.compiles or is_compile_spared(context):
        return "runtime"
    return toolkit_kind(context.plan, context.route.name)


def is_compile_spared(context: StepContext) -> bool:
    """Return whether the host can go without compilers, since a finished build is at hand."""
    # Whoever asks for the full toolkit means to compile with it.
    return finished_build(context) is not None and context.plan.engine.toolkit == "minimal"


def cuda_choices(context: StepContext) -> list[str]:
    """Return the CUDA versions that would do, best first."""
    if (found := finished_build(context)) and found.build.cuda:
        return [found.build.cuda]
    return cuda_versions(context.plan, context.facts, context.route.name, context.locked.cuda)


def cuda_on_host(context: StepContext) -> str | None:
    """Return the best of those versions for which the host has what the route needs."""
    choices = cuda_choices(context)
    kind = cuda_kind(context)
    present = list(context.agent.call(list_toolkits, kind=kind))
    if not context.route.compiles:
        return first_runnable(choices, present)
    if kind == "runtime":
        # A build finds its libraries by their path, whether the loader knows them or not.
        present += context.facts.toolkits.get("minimal", ())
    return next((version for version in choices if version in present), None)


def require_cuda(context: StepContext) -> str | None:
    """Return the host's CUDA version, or raise if none suits. Other backends get None."""
    if context.backend != "cuda":
        return None
    if version := cuda_on_host(context):
        return version
    raise LlamaliftError("The host has no CUDA that suits.", remedy="Run the step cuda first.")


def current_build(context: StepContext) -> Build:
    """Return the source build that the host has, or is ready to make."""
    if _lacks_sdk(context):
        raise LlamaliftError(
            f"The host cannot compile for {context.backend}.", remedy="Run the step sdk first."
        )
    return place_build(context, require_cuda(context))


def _lacks_sdk(context: StepContext) -> bool:
    if context.backend == "vulkan":
        return context.agent.call(read_notes, folder=VULKAN_FOLDER) is None
    return context.backend == "rocm" and not context.agent.call(find_rocm)
