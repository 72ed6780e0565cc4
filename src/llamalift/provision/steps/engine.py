"""Steps that put llama-server on the host, one function for each route."""

from llamalift.errors import LlamaliftError
from llamalift.files import fingerprint
from llamalift.plan.engine import cmake_options, compilers, conda_spec
from llamalift.provision.host import local_conda_cache
from llamalift.provision.setup import Setup
from llamalift.provision.steps.packages import installed_toolkit
from llamalift.values.lock import LockedEngine
from llamalift.values.progress import Progress, Report


def source(setup: Setup, report: Report) -> str:
    """Fetch the pinned commit of llama.cpp."""
    pinned = _pinned(setup)
    if setup.agent.call("source") == pinned.commit:
        return f"llama.cpp {pinned.version} is there"
    setup.agent.job(
        "source",
        "fetch_source",
        report,
        repository=setup.plan.mirrors.llama_cpp,
        commit=pinned.commit,
        stall=setup.plan.timeouts.stall,
    )
    return f"fetched llama.cpp {pinned.version}"


def engine(setup: Setup, report: Report) -> str:
    """Compile llama-server for this GPU, install it from conda-forge, or find the existing one."""
    return {"source": _compile, "conda": _conda, "existing": _existing}[setup.route](setup, report)


def _compile(setup: Setup, report: Report) -> str:
    pinned, backend = _pinned(setup), setup.backend
    toolkit = installed_toolkit(setup) if backend == "cuda" else None
    if backend == "cuda" and toolkit is None:
        raise LlamaliftError("The host has no CUDA toolkit. Run the step cuda first.")
    options = cmake_options(setup.plan, pinned, setup.facts, backend, toolkit)
    folder = f"engines/{fingerprint([pinned.commit, options], 12)}"
    what = f"llama.cpp {pinned.version} for {backend}"
    if _choose(setup, f"{folder}/bin/llama-server"):
        return f"{what} is built"
    if setup.agent.call("source") != pinned.commit:
        raise LlamaliftError("The host has no source to compile. Run the step source first.")
    parallel = compilers(setup.facts)
    setup.agent.job("engine", "build", report, folder=folder, options=options, parallel=parallel)
    _require(setup, f"{folder}/bin/llama-server")
    return f"compiled {what}"


def _conda(setup: Setup, report: Report) -> str:
    spec = conda_spec(setup.plan.engine, setup.backend)
    folder = f"engines/{fingerprint(spec, 12)}"
    if _choose(setup, f"{folder}/bin/llama-server"):
        return f"{spec} is installed"
    from llamalift.provision.conda import solve

    report(Progress(f"solving {spec}"))
    locked = setup.observed.conda
    installer, packages, builds = solve(spec, setup.facts, setup.plan.mirrors.conda, locked)
    setup.agent.job(
        "engine",
        "conda",
        report,
        folder=folder,
        cache=str(local_conda_cache()) if setup.agent.host.is_local else "conda",
        installer=installer,
        packages=packages,
        stall=setup.plan.timeouts.stall,
    )
    _require(setup, f"{folder}/bin/llama-server")
    setup.observed = setup.observed.model_copy(update={"conda": builds})
    moved = locked.get("llama.cpp") == builds["llama.cpp"] and locked != builds
    differs = ", with other packages than the locked ones" if moved else ""
    return f"installed conda-forge's llama.cpp {builds['llama.cpp']}{differs}"


def _existing(setup: Setup, report: Report) -> str:
    path = setup.plan.engine.path or ""
    if not _choose(setup, path):
        raise LlamaliftError(
            f"The host has no program at {path}. Set engine.path to its llama-server."
        )
    return f"using {path}"


def _choose(setup: Setup, path: str) -> bool:
    return bool(setup.agent.call("choose_engine", path=path, plan=setup.plan.engine_digest()))


def _require(setup: Setup, path: str) -> None:
    if not _choose(setup, path):
        raise LlamaliftError("The install made no llama-server. Check engine.version.")


def _pinned(setup: Setup) -> LockedEngine:
    assert setup.plan.source is not None, "the plan pins a commit for the source route"
    return setup.plan.source
