"""llama-server, compiled on the host."""

from llamalift.errors import LlamaliftError
from llamalift.plan.routes.source import compilers
from llamalift.provision.context import StepContext
from llamalift.provision.routes.common import current_build, require
from llamalift.values.lock import LockedEngine
from llamalift.values.progress import Report


def install(setup: StepContext, report: Report) -> str:
    agent, source, build = setup.agent, pinned(setup), current_build(setup)
    built = agent.call("installed", folder=build.folder) is not None
    if not built:
        if agent.call("source") != source.commit:
            raise LlamaliftError("The host has no source to compile. Run the step source first.")
        jobs = compilers(setup.facts)
        agent.job(
            "engine", "build", report, folder=build.folder, options=build.options, parallel=jobs
        )
    require(setup, "program", f"{build.folder}/bin/llama-server")
    what = f"llama.cpp {source.version} for {setup.backend}"
    return f"{what} is built" if built else f"compiled {what}"


def pinned(setup: StepContext) -> LockedEngine:
    assert setup.plan.source is not None, "the plan pins a commit for the source route"
    return setup.plan.source
