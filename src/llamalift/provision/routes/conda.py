"""conda-forge's llama-server."""

from llamalift.errors import LlamaliftError
from llamalift.files import fingerprint
from llamalift.plan.routes.source import conda_spec
from llamalift.plan.routes.versions import build_in
from llamalift.plan.support import cannot_serve
from llamalift.provision.context import StepContext
from llamalift.provision.routes.common import require
from llamalift.remote.host import local_conda_cache
from llamalift.values.progress import Progress, Report

_OTHERS = "other packages than the locked ones"


def install(setup: StepContext, report: Report) -> str:
    """Install the named or locked build, or else the newest that suits the host."""
    version = setup.wanted_version()
    if version is None:
        from llamalift.provision.conda import find_build

        report(Progress("looking for conda-forge's newest build"))
        version = find_build(None, setup.backend, setup.facts, setup.plan.mirrors.conda)
        if reason := cannot_serve(setup.plan, build_in(version), setup.backend):
            raise LlamaliftError(f"conda-forge's newest build for this host is too old. {reason}")
    spec = conda_spec(setup.version(version), setup.backend)
    folder = f"engines/{fingerprint(spec, 12)}"
    outcome = install_packages(setup, "engine", folder, [spec], report)
    require(setup, "program", f"{folder}/bin/llama-server")
    build = setup.observed["conda"]["llama.cpp"].rpartition(" ")[0]
    return f"conda-forge's llama.cpp {build} {outcome}"


def install_packages(
    setup: StepContext, job: str, folder: str, specs: list[str], report: Report
) -> str:
    agent, locked = setup.agent, setup.locked.conda
    if (builds := agent.call("installed", folder=folder)) is not None:
        setup.observed["conda"] = builds
        differs = locked and locked != builds
        return f"found, with {setup.departs(_OTHERS)}" if differs else "found"
    from llamalift.provision.conda import solve

    report(Progress(f"solving {', '.join(specs)}"))
    installer, packages, builds = solve(specs, setup.facts, setup.plan.mirrors.conda, locked)
    for name, found in builds.items():
        was = locked.get(name, found)
        if was != found and was.rpartition(" ")[0] == found.rpartition(" ")[0]:
            raise LlamaliftError(
                f"{name} has changed upstream: it is {found}, and the lock file has {was}. Nothing "
                "was installed. If you trust it, run `llamalift lock`."
            )
    outcome = "installed"
    if locked and locked != builds:
        outcome += f", with {setup.departs(_OTHERS)}"
    stall = setup.plan.timeouts.stall
    if agent.online is not agent:
        files = [{**file, "path": f"conda/{file['path']}"} for file in [installer, *packages]]
        agent.online.job(f"{job}-download", "download", report, files=files, stall=stall)
    agent.job(
        job,
        "conda",
        report,
        folder=folder,
        cache=str(local_conda_cache()) if agent.host.is_local else "conda",
        installer=installer,
        packages=packages,
        builds=builds,
        stall=stall,
    )
    setup.observed["conda"] = builds
    return outcome
