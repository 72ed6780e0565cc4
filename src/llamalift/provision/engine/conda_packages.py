"""Installing conda-forge's packages in a folder of the host.

The solver is imported late, since rattler is slow to load.
"""

from typing import NamedTuple

from llamalift.errors import LlamaliftError
from llamalift.onhost.download.downloader import Download, download_all
from llamalift.onhost.install import conda
from llamalift.onhost.install.engine import read_notes
from llamalift.provision.context import OTHER_PACKAGES, Outcome, StepContext
from llamalift.remote.host import local_conda_cache
from llamalift.spec.routes import Backend
from llamalift.values.facts import Facts
from llamalift.values.progress import Progress, Report


class CondaRequest(NamedTuple):
    """Packages that belong in a folder of the host."""

    specs: list[str]
    folder: str
    locked: dict[str, str]
    """Those that the lock file has for it."""
    wording: tuple[str, str] | None = None
    """What to call them and what to advise if they cannot be had, unless they are the engine's."""


def find_conda_build(
    version: str | None, backend: Backend, facts: Facts, mirror: str | None
) -> str:
    """Return the name of the channel's build for this host: that version, or else its newest."""
    from llamalift.provision.engine.solver import find_build

    return find_build(version, backend, facts, mirror)


def install_conda_packages(
    context: StepContext, operation: str, folder: str, specs: list[str], report: Report
) -> Outcome:
    """Install the engine's packages, or those that compile it, as `install_conda_request` does."""
    request = CondaRequest(specs, folder, context.locked.conda)
    return install_conda_request(context, operation, request, report)


def install_conda_request(
    context: StepContext, operation: str, request: CondaRequest, report: Report
) -> Outcome:
    """Install the locked packages for the specs, or else the newest. The text is only a verb."""
    agent = context.agent
    specs, folder, locked, wording = request
    if (builds := agent.call(read_notes, folder=folder)) is not None:
        return _held_against_lock(context, builds, locked, is_new=False)
    from llamalift.provision.engine.solver import Unsolved, solve

    report(Progress(f"solving {wording[0] if wording else ', '.join(specs)}"))
    try:
        solution = solve(specs, context.facts, context.plan.mirrors.conda, locked)
    except Unsolved as error:
        raise Unsolved(*wording, error.cause) if wording else error from None
    _require_unchanged(solution.builds, locked)
    # Before anything is installed, since --locked may refuse it.
    outcome = _held_against_lock(context, solution.builds, locked, is_new=True)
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


def _held_against_lock(
    context: StepContext, builds: dict[str, str], locked: dict[str, str], *, is_new: bool
) -> Outcome:
    text = "installed" if is_new else "found"
    departs = locked not in ({}, builds)
    if departs:
        text += f", with {context.allow_departure(OTHER_PACKAGES)}"
    return Outcome(changed=is_new or departs, text=text, observed={"conda": builds})
