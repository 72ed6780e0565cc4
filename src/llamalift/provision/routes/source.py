"""llama-server or the bindings, compiled on the host."""

from llamalift.errors import LlamaliftError
from llamalift.onhost.install.build import compile_server, read_source_commit
from llamalift.onhost.install.engine import read_notes
from llamalift.plan.plan import Plan
from llamalift.plan.routes.source import BUILD_TOOLS, compilers
from llamalift.plan.routes.toolkits import cuda_versions, require_nvidia_repository, toolkit_kind
from llamalift.provision.context import Outcome, StepContext
from llamalift.provision.engine.bindings import install_bindings, latest_bindings
from llamalift.provision.engine.builds import pinned_source
from llamalift.provision.engine.chosen import engine_settings, require_engine
from llamalift.provision.engine.toolkits import current_build
from llamalift.provision.routes.protocol import Route
from llamalift.spec.routes import Backend, route_info
from llamalift.spec.stack import Spec
from llamalift.values.facts import Facts
from llamalift.values.progress import Report


class SourceRoute(Route):
    """A build for the host's very CPU and GPU, which is cached for the next one like it."""

    steps = frozenset({"keyring", "cuda", "sdk", "source", "restore", "save"})

    def check_host(self, plan: Plan, facts: Facts, backend: Backend) -> list[str]:
        """Return the GPU's compiler if the host lacks it, or raise if none suits the driver."""
        if backend == "rocm" and not facts.rocm:
            return ["ROCm's compiler and hipBLAS"]
        if backend != "cuda":
            return []
        suitable = cuda_versions(plan, facts, self.info.name)
        present = facts.toolkits.get(toolkit_kind(plan, self.info.name), ())
        if set(suitable) & set(present):
            return []
        lacking = "the CUDA toolkit"
        require_nvidia_repository(plan, facts, lacking)
        return [lacking]

    def programs(self, facts: Facts) -> dict[str, str]:
        """Return the build tools."""
        if facts.in_job:
            # git runs on the login node.
            return {"c++": "a C++ compiler", "cmake": "CMake"}
        return BUILD_TOOLS

    def find_latest(self, spec: Spec, backend: Backend) -> str | None:
        """Return the bindings' newest release. For llama-server, any tag can be compiled."""
        return latest_bindings(spec.mirrors, backend) if spec.engine.bindings else None

    def install(self, context: StepContext, report: Report) -> Outcome:
        """Compile the engine, unless the host has that very build."""
        if context.plan.engine.bindings:
            return install_bindings(context, None, report)
        agent = context.agent
        source = pinned_source(context)
        build = current_build(context)
        is_new = agent.call(read_notes, folder=build.folder) is None
        if is_new:
            if agent.call(read_source_commit) != source.commit:
                raise LlamaliftError(
                    "The host has no source to compile.", remedy="Run the step source first."
                )
            agent.start(compile_server, name="engine", report=report)(
                folder=build.folder,
                options=build.options,
                parallel=compilers(context.facts),
                tools=build.tools,
            )
        program = f"{build.folder}/bin/llama-server"
        require_engine(context, engine_settings(context, "program", program))
        what = f"llama.cpp {source.version} for {context.backend}"
        return Outcome(changed=is_new, text=f"compiled {what}" if is_new else f"{what} is built")


ROUTE = SourceRoute(route_info("source"))
