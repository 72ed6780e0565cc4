"""llama-cpp-python, from one of its prebuilt wheels."""

from llamalift.plan.backend import choose_backend
from llamalift.plan.plan import Plan
from llamalift.plan.routes.bindings import first_runnable, index_name
from llamalift.plan.routes.toolkits import cuda_versions, require_nvidia_repository
from llamalift.provision.context import Outcome, StepContext
from llamalift.provision.engine.bindings import install_bindings, latest_bindings, wheel_releases
from llamalift.provision.engine.toolkits import require_cuda
from llamalift.provision.routes.protocol import NotPublished, Route
from llamalift.spec.routes import Backend, route_info
from llamalift.spec.stack import Spec
from llamalift.values.facts import Facts
from llamalift.values.progress import Report


class WheelRoute(Route):
    """A wheel for each version of CUDA, which needs that version's runtime on the host."""

    steps = frozenset({"keyring", "cuda", "wheel", "venv", "pip"})

    def check_host(self, plan: Plan, facts: Facts, backend: Backend) -> list[str]:
        """Return CUDA's runtime if the host lacks it, or raise if no wheel suits the host."""
        if backend != "cuda":
            return []
        versions = cuda_versions(plan, facts, self.info.name)
        if first_runnable(versions, facts.toolkits.get("runtime", ())):
            return []
        lacking = "the CUDA runtime and cuBLAS"
        require_nvidia_repository(plan, facts, lacking)
        return [lacking]

    def require_published(self, plan: Plan, facts: Facts, version: str | None) -> str | None:
        """Ask the indexes for a release that the stack names. The pinned wheel stays."""
        if named := plan.engine.version:
            backend = choose_backend(plan, facts)
            cudas = cuda_versions(plan, facts, self.info.name) if backend == "cuda" else [""]
            indexes = (f"{plan.mirrors.wheels}/{index_name(backend, each)}" for each in cudas)
            if not any(named in wheel_releases(index) for index in indexes):
                raise NotPublished(f"there is no wheel of llama-cpp-python {named}")
        return version

    def find_latest(self, spec: Spec, backend: Backend) -> str:
        """Return the newest release that has a wheel."""
        return latest_bindings(spec.mirrors, backend)

    def install(self, context: StepContext, report: Report) -> Outcome:
        """Install the wheel for the CUDA that the host has by now."""
        index = index_name(context.backend, require_cuda(context))
        return install_bindings(context, index, report)


ROUTE = WheelRoute(route_info("wheel"))
