"""llama-cpp-python, from a wheel or compiled on the host."""

from llamalift.errors import LlamaliftError
from llamalift.files import fingerprint
from llamalift.plan.bindings import PINNED_BINDINGS, index_name
from llamalift.plan.engine import common_options, compilers
from llamalift.provision.routes.common import require, require_cuda, sdk_folder
from llamalift.provision.setup import Setup
from llamalift.values.progress import Report


def install(setup: Setup, report: Report) -> str:
    agent, plan, backend = setup.agent, setup.plan, setup.backend
    version, locked = setup.version(PINNED_BINDINGS), setup.locked.python
    index, options = None, []
    if setup.route == "wheel":
        index = index_name(backend, require_cuda(setup) if backend == "cuda" else None)
    else:
        options = common_options(plan, setup.facts, backend, sdk_folder(setup))
    folder = f"engines/{fingerprint([version, index, options, setup.facts.python], 12)}"
    files, outcome = agent.call("installed", folder=folder), "is there"
    if files is None:
        if agent.call("missing_programs", programs=["venv"]):
            raise LlamaliftError("The host's Python has no venv. Run the step tools first.")
        agent.job(
            "engine",
            "bindings",
            report,
            folder=folder,
            version=version,
            index=index and f"{plan.mirrors.wheels}/{index}",
            options=options,
            parallel=compilers(setup.facts),
            pypi=plan.mirrors.pypi,
            locked=locked,
        )
        files, outcome = agent.call("installed", folder=folder), "installed"
    if locked and locked != files:
        outcome += f", with {setup.departs('other packages than the locked ones')}"
    require(setup, "bindings", f"{folder}/bin/python")
    setup.observed["python"] = files
    origin = f"from the {index} wheel" if index else f"compiled for {backend}"
    return f"llama-cpp-python {version}, {origin}, {outcome}"
