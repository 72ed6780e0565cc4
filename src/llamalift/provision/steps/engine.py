"""Steps that put the engine on the host."""

from llamalift.provision.builds import FinishedBuild, compiles, finished_build
from llamalift.provision.context import StepContext
from llamalift.provision.fallback import may_fall_back
from llamalift.provision.routes import INSTALLERS, bindings
from llamalift.provision.routes.common import describe
from llamalift.provision.routes.source import pinned
from llamalift.provision.steps import cache, cuda, packages
from llamalift.provision.steps.server import usable_devices
from llamalift.values.progress import Report


def needs_source(setup: StepContext) -> bool:
    return compiles(setup) and not setup.plan.engine.bindings


def source(setup: StepContext, report: Report) -> str:
    """Fetch the pinned commit of llama.cpp."""
    wanted = pinned(setup)
    agent = setup.agent.online
    if agent.call("source") == wanted.commit:
        return f"llama.cpp {wanted.version} is there"
    agent.job(
        "source",
        "fetch_source",
        report,
        repository=setup.plan.mirrors.llama_cpp,
        commit=wanted.commit,
        stall=setup.plan.timeouts.stall,
    )
    return f"fetched llama.cpp {wanted.version}"


def needs_wheel(setup: StepContext) -> bool:
    return setup.route == "wheel"


def wheel(setup: StepContext, report: Report) -> str:
    """Download the bindings' wheel."""
    return bindings.prefetch(setup, report)


def venv(setup: StepContext, report: Report) -> str:
    """Make a virtual environment for that wheel."""
    return bindings.prepare_venv(setup, report)


def pip(setup: StepContext, report: Report) -> str:
    """Install the wheel there, with what it needs."""
    return bindings.preinstall(setup, report)


def engine(setup: StepContext, report: Report) -> str:
    """Compile, pull, install or find the engine, by the stack's route."""
    outcome = _provide(setup, report)
    # The next route can then be installed while the model is still on its way.
    if may_fall_back(setup):
        usable_devices(setup)
    return outcome


def _provide(setup: StepContext, report: Report) -> str:
    found = finished_build(setup)
    if found and (outcome := _from_finished_build(setup, found, report)):
        return outcome
    if found:
        cache.give_up(setup, found.build)
        _prepare_to_compile(setup, report)
    return _install(setup, report) + ", since the cached build was bad" * bool(found)


def _install(setup: StepContext, report: Report) -> str:
    install = bindings.install if setup.plan.engine.bindings else INSTALLERS[setup.route]
    outcome = install(setup, report)
    # Asked now, while the model is still on its way.
    describe(setup)
    return outcome


def _from_finished_build(setup: StepContext, found: FinishedBuild, report: Report) -> str | None:
    if found.manifest and "restored" not in setup.found:
        cache.restore(setup, report)
    folder = found.build.folder
    origin = setup.agent.call("builds", folders=[folder]).get(folder)
    if origin is None:
        return None
    outcome, engine = _install(setup, report), describe(setup)
    # No compile would bring the driver's library back.
    excused = origin == "compiled" or "libcuda.so" in engine["help"] + engine["listing"]
    return outcome if engine["runs"] or excused else None


def _prepare_to_compile(setup: StepContext, report: Report) -> None:
    """The steps that were skipped, or did less, for the cached build."""
    packages.tools(setup, report)
    if cuda.needs_cuda(setup):
        cuda.keyring(setup, report)
        cuda.cuda(setup, report)
    if needs_source(setup):
        source(setup, report)
