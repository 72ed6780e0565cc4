"""Installing conda-forge's packages in a folder of the host.

The solver is imported late, since rattler is slow to load.
"""

from llamalift.errors import LlamaliftError
from llamalift.onhost.download.downloader import Download, download_all
from llamalift.onhost.install import conda
from llamalift.onhost.install.engine import read_notes
from llamalift.provision.context import OTHER_PACKAGES, Outcome, StepContext
from llamalift.remote.host import local_conda_cache
from llamalift.spec.routes import Backend
from llamalift.values.facts import Facts
from llamalift.values.progress import Progress, Report


def find_conda_build(
    version: str | None, backend: Backend, facts: Facts, mirror: str | None
) -> str:
    """Return the name of the channel's build for this host: that version, or else its newest."""
    from llamalift.provision.engine.solver import find_build

    return find_build(version, backend, facts, mirror)


def install_conda_packages(
    context: StepContext, operation: str, folder: str, specs: list[str], report: Report
) -> Outcome:
    """Install the locked packages for `specs`, or else the newest. The text is only a verb."""
    agent = context.agent
    if (builds := agent.call(read_notes, folder=folder)) is not None:
        return _held_against_lock(context, builds, is_new=False)
    from llamalift.provision.engine.solver import solve

    report(Progress(f"solving {', '.join(specs)}"))
    solution = solve(specs, context.facts, context.plan.mirrors.conda, context.locked.conda)
    _require_unchanged(solution.builds, context.locked.conda)
    # Before anything is installed, since --locked may refuse it.
    outcome = _held_against_lock(context, solution.builds, is_new=True)
    stall = context.plan.timeouts.stall
    online = agent.reach_online()
    if online is not agent:
        wanted = [solution.installer, *solution.packages]
        files: list[Download] = [{**file, "path": f"conda/{file['path']}"} for file in wanted]
        online.start(download_all, name=f"{operation}-download", report=report)(
            files=files, stall=stall
        )
    agent.start(conda.install, name=operation, report=report)(
        folder=folder,
        cache=str(local_conda_cache()) if agent.host.is_local else "conda",
        installer=solution.installer,
        packages=solution.packages,
        builds=solution.builds,
        stall=stall,
    )
    return outcome


def _require_unchanged(builds: dict[str, str], locked: dict[str, str]) -> None:
    """Raise if a package has its locked version and build, but another checksum."""
    for name, found in builds.items():
        was = locked.get(name, found)
        if was != found and was.rpartition(" ")[0] == found.rpartition(" ")[0]:
            raise LlamaliftError(
                f"{name} has changed upstream: it is {found}, and the lock file has {was}. Nothing "
                "was installed.",
                remedy="If you trust it, run `llamalift lock`.",
            )


def _held_against_lock(context: StepContext, builds: dict[str, str], *, is_new: bool) -> Outcome:
    text = "installed" if is_new else "found"
    departs = context.locked.conda not in ({}, builds)
    if departs:
        text += f", with {context.allow_departure(OTHER_PACKAGES)}"
    return Outcome(changed=is_new or departs, text=text, observed={"conda": builds})
