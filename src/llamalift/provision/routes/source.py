"""llama-server, compiled on the host."""

from llamalift.errors import LlamaliftError
from llamalift.files import fingerprint
from llamalift.plan.engine import compilers, server_options
from llamalift.provision.routes.common import require, sdk_folder
from llamalift.provision.setup import Setup
from llamalift.values.lock import LockedEngine
from llamalift.values.progress import Report


def install(setup: Setup, report: Report) -> str:
    agent, source = setup.agent, pinned(setup)
    options = server_options(setup.plan, source, setup.facts, setup.backend, sdk_folder(setup))
    folder = f"engines/{fingerprint([source.commit, options], 12)}"
    built = agent.call("installed", folder=folder) is not None
    if not built:
        if agent.call("source") != source.commit:
            raise LlamaliftError("The host has no source to compile. Run the step source first.")
        parallel = compilers(setup.facts)
        agent.job("engine", "build", report, folder=folder, options=options, parallel=parallel)
    require(setup, "program", f"{folder}/bin/llama-server")
    what = f"llama.cpp {source.version} for {setup.backend}"
    return f"{what} is built" if built else f"compiled {what}"


def pinned(setup: Setup) -> LockedEngine:
    assert setup.plan.source is not None, "the plan pins a commit for the source route"
    return setup.plan.source
