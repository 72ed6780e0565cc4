"""Steps for the user's own work on the host."""

from pathlib import Path

from llamalift.errors import LlamaliftError
from llamalift.files import fingerprint
from llamalift.onhost.work import keep_bucket
from llamalift.plan.work import Keeping
from llamalift.provision.context import Step, StepContext
from llamalift.storage import kept
from llamalift.transfer.copying import Copier
from llamalift.values.progress import Report, duration


def packages(setup: StepContext, report: Report) -> str:
    """Install the stack's own Python packages, for jobs."""
    agent, plan, locked = setup.agent, setup.plan, setup.locked.requirements
    folder = f"packages/{fingerprint([plan.packages, setup.facts.python])}"
    files = agent.call("installed", folder=folder)
    outcome = "are there" if files is not None else "installed"
    if files is None:
        _require_venv(setup, report)
        asked = {"wanted": plan.packages, "pypi": plan.mirrors.pypi, "locked": locked}
        agent.job("packages", "packages", report, folder=folder, **asked)
        files = agent.call("installed", folder=folder)
    if locked != files and (locked or (setup.strict and setup.locked.install)):
        outcome += f", with {setup.departs('other packages than the locked ones')}"
    agent.call("choose_packages", folder=folder)
    setup.observed["requirements"] = files
    return f"{', '.join(plan.packages)} {outcome}"


def _require_venv(setup: StepContext, report: Report) -> None:
    if not setup.agent.call("missing_programs", programs=["venv"]):
        return
    if not setup.facts.can_install:
        raise LlamaliftError(
            "The stack's packages need Python's venv, and we cannot install it on this host. "
            "Install python3-venv there."
        )
    timeout = setup.plan.timeouts.apt_lock
    setup.agent.job("apt-venv", "apt", report, packages=["python3-venv"], lock_timeout=timeout)


def needs_keep(setup: StepContext) -> bool:
    return bool(setup.plan.keep) or "keep" in setup.agent.holds


def keep(setup: StepContext, report: Report) -> str:
    """Put the kept folders back, and have the host copy them to the bucket from now on."""
    agent, keeping = setup.agent, setup.plan.keep
    if not (keeping and keeping.bucket):
        agent.call("keep_disarm")
    if keeping is None:
        return "nothing is kept"
    new = sorted(set(keeping.folders) - set(agent.call("restored", add=[])))
    stored = kept.manifest(keeping) if new and keeping.bucket else {}
    count = sum(_put_back(setup, keeping, folder, stored, report) for folder in new)
    agent.call("restored", add=new)
    outcome = f"put {count} file{'s' * (count != 1)} back; " * bool(count)
    outcome += f"{', '.join(keeping.folders)} will be copied to {keeping.place}"
    if not keeping.bucket:
        return f"{outcome} by `down`"
    settings = kept.host_settings(keeping, setup.plan.timeouts.stall)
    agent.call("keep_arm", settings=settings, unit_user=setup.facts.user if setup.as_unit else None)
    outcome += f" every {duration(keeping.seconds)}"
    if "x-amz-security-token" in settings["shelf"]["fields"]:
        outcome += "; warning: only until your temporary AWS credentials expire. `run` renews that"
    return outcome


def _put_back(
    setup: StepContext, keeping: Keeping, folder: str, stored: keep_bucket.Folders, report: Report
) -> int:
    """What the host has already is newer than our copy, or is its owner's."""
    agent = setup.agent
    source = Path(keeping.here, folder.lstrip("/"))
    in_bucket = any(entry["kind"] == "file" for entry in stored.get(folder, {}).values())
    if folder.startswith("/") and (in_bucket or source.is_dir()):
        agent.call("keep_place", folder=folder)
    if not in_bucket:
        return Copier(agent, report).push(source, folder, overwrite=False).files
    wanted = agent.call("lacking", top=folder, entries=kept.listed(stored, folder), overwrite=False)
    if wanted:
        entries, stall = kept.signed(keeping, folder, wanted), setup.plan.timeouts.stall
        agent.job("keep", "keep", report, top=folder, entries=entries, stall=stall)
    return sum(entry["kind"] == "file" for entry in wanted)


STEPS = (
    # apt does one thing at a time.
    Step("packages", packages, ("cuda", "docker", "sdk"), lambda setup: bool(setup.plan.packages)),
    Step("keep", keep, ("facts",), needs_keep),
)
