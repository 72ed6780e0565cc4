"""llama.cpp's own prebuilt CUDA program, which needs only the driver."""

from llamalift.errors import LlamaliftError
from llamalift.files import fingerprint
from llamalift.plan.routes.prebuilt import bucket_url, program_path
from llamalift.provision.context import StepContext
from llamalift.provision.routes.common import require
from llamalift.values.progress import Report


def install(setup: StepContext, report: Report) -> str:
    """Fetch the program for the host's card. None has a published checksum, so it is locked."""
    agent, version, locked = setup.agent, setup.version(), setup.locked.programs
    path = program_path(version, setup.facts)
    folder, outcome = f"engines/{fingerprint(path, 12)}", "is there"
    change = ""
    if locked and path not in locked:
        change = setup.departs(f"{path} in place of the locked {min(locked)}")
    if agent.call("installed", folder=folder) is None:
        agent.online.job(
            "engine",
            "prebuilt",
            report,
            folder=folder,
            bucket=bucket_url(setup.plan.mirrors),
            path=path,
            sha256=locked.get(path),
            stall=setup.plan.timeouts.stall,
        )
        outcome = "fetched"
    sha256 = agent.online.call("installed", folder=folder)[path]
    if locked.get(path, sha256) != sha256:
        raise LlamaliftError(
            f"The host's copy of {path} has SHA-256 {sha256}, and the lock file has "
            f"{locked[path]}. If you trust that copy, run `llamalift lock`."
        )
    require(setup, "program", f"{folder}/llama", subcommand=["serve"])
    # A later machine may have a card that an earlier one had.
    same_build = {name: each for name, each in locked.items() if name.startswith(f"{version}/")}
    setup.observed["programs"] = {**same_build, path: sha256}
    words = f"{change or f'prebuilt llama.cpp {version}'} {outcome}"
    return words if path in locked else f"{words}; its SHA-256 {sha256[:12]} goes in the lock file"
