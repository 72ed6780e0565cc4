"""llama-cpp-python, from a wheel or compiled on the host."""

from llamalift.errors import LlamaliftError
from llamalift.files import fingerprint
from llamalift.onhost.install.bindings import require_unchanged
from llamalift.onhost.runtime.wire import HostError
from llamalift.plan.routes.bindings import index_name
from llamalift.plan.routes.source import compilers
from llamalift.provision.context import StepContext
from llamalift.provision.routes.common import cuda_choices, current_build, require, require_cuda
from llamalift.values.progress import Report


def prefetch(setup: StepContext, report: Report) -> str:
    """Before apt has said which CUDA it has, so on the guess that it has the best."""
    index, agent, on_cuda = _best_index(setup), setup.agent, setup.backend == "cuda"
    if agent.call("installed", folder=f"{_wheel_folder(setup, index)}/venv") is not None:
        return f"the {index} wheel is installed"
    if on_cuda and not setup.facts.can_install:
        return "left until the host's CUDA is known"
    try:
        _fetch(setup, index, report)
    except HostError as error:
        if not on_cuda or "has no wheel" not in str(error):
            raise
        return f"there is no {index} wheel"
    setup.found["wheel"] = index
    return f"downloaded the {index} wheel"


def prepare_venv(setup: StepContext, report: Report) -> str:
    """On the same guess. It takes seconds, which the wheel's download hides."""
    agent, folder = setup.agent, f"{_wheel_folder(setup, _best_index(setup))}/venv"
    if agent.call("installed", folder=folder) is not None or "engine" in agent.call("busy"):
        return "it is there"
    agent.job("venv", "venv", report, folder=folder)
    return "made a virtual environment"


def preinstall(setup: StepContext, report: Report) -> str:
    """On the same guess. pip has no need of CUDA, so it works while apt does."""
    index = setup.found.get("wheel")
    if index is None:
        return "left to the step engine"
    _make_venv(setup, index, report)
    return "installed the wheel and what it needs"


def install(setup: StepContext, report: Report) -> str:
    backend, locked, index = setup.backend, setup.locked.python, None
    if setup.route == "wheel":
        index = index_name(backend, require_cuda(setup) if backend == "cuda" else None)
    folder, files, new = _make_venv(setup, index, report)
    outcome = "installed" if new or (index and setup.found.get("wheel") == index) else "is there"
    if locked and locked != files:
        outcome += f", with {setup.departs('other packages than the locked ones')}"
    require(setup, "bindings", f"{folder}/venv/bin/python")
    setup.observed["python"] = files
    what = f"from the {index} wheel" if index else f"built for {backend}"
    return f"llama-cpp-python {setup.version()}, {what}, {outcome}"


def _make_venv(
    setup: StepContext, index: str | None, report: Report
) -> tuple[str, dict[str, str], bool]:
    """Its engine's folder, the files that it was made from, and whether it is new."""
    agent, locked = setup.agent, setup.locked.python
    folder = _wheel_folder(setup, index) if index else current_build(setup).folder
    if (files := agent.call("installed", folder=f"{folder}/venv")) is not None:
        return folder, files, False
    if agent.call("missing_programs", programs=["venv"]):
        raise LlamaliftError("The host's Python has no venv. Run the step tools first.")
    origin = _fetch(setup, index, report) if index else _compile(setup, report)
    require_unchanged(origin, locked)
    pypi = setup.plan.mirrors.pypi
    agent.job("engine", "bindings", report, folder=folder, origin=origin, pypi=pypi, locked=locked)
    return folder, agent.call("installed", folder=f"{folder}/venv"), True


def _best_index(setup: StepContext) -> str:
    return index_name(setup.backend, cuda_choices(setup)[0] if setup.backend == "cuda" else None)


def _wheel_folder(setup: StepContext, index: str) -> str:
    return f"engines/{fingerprint([setup.version(), index, setup.facts.python])}"


def _fetch(setup: StepContext, index: str, report: Report) -> dict[str, str]:
    wheel = setup.agent.job(
        "wheel",
        "fetch_wheel",
        report,
        folder=_wheel_folder(setup, index),
        index=f"{setup.plan.mirrors.wheels}/{index}",
        version=setup.version(),
        stall=setup.plan.timeouts.stall,
    )
    # Every index gives its wheel the same name.
    return {f"{index}/{wheel['name']}": wheel["sha256"]}


def _compile(setup: StepContext, report: Report) -> dict[str, str]:
    agent, build = setup.agent, current_build(setup)
    if agent.call("installed", folder=build.folder) is None:
        agent.job(
            "engine",
            "compile_wheel",
            report,
            folder=build.folder,
            version=setup.version(),
            options=build.options,
            parallel=compilers(setup.facts),
            pypi=setup.plan.mirrors.pypi,
            locked=setup.locked.python,
        )
    return dict(agent.call("installed", folder=build.folder))
