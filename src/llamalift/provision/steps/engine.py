"""Steps that put the engine on the host."""

from llamalift.provision.routes import INSTALLERS, bindings
from llamalift.provision.routes.source import pinned
from llamalift.provision.setup import Setup
from llamalift.values.progress import Report


def needs_source(setup: Setup) -> bool:
    return setup.route == "source" and not setup.plan.engine.bindings


def source(setup: Setup, report: Report) -> str:
    """Fetch the pinned commit of llama.cpp."""
    wanted = pinned(setup)
    if setup.agent.call("source") == wanted.commit:
        return f"llama.cpp {wanted.version} is there"
    setup.agent.job(
        "source",
        "fetch_source",
        report,
        repository=setup.plan.mirrors.llama_cpp,
        commit=wanted.commit,
        stall=setup.plan.timeouts.stall,
    )
    return f"fetched llama.cpp {wanted.version}"


def engine(setup: Setup, report: Report) -> str:
    """Compile, pull, install or find the engine, by the stack's route."""
    install = bindings.install if setup.plan.engine.bindings else INSTALLERS[setup.route]
    return install(setup, report)
