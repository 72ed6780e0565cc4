"""Steps for the user's own work on the host."""

from pathlib import Path

from llamalift.errors import LlamaliftError
from llamalift.files import fingerprint
from llamalift.onhost.install.debian import apt
from llamalift.onhost.install.engine import read_notes
from llamalift.onhost.system.facts import find_missing_programs
from llamalift.onhost.work import keep_bucket, keep_timer, packages
from llamalift.onhost.work.file_stream import find_lacking
from llamalift.plan.work import KeepPlan
from llamalift.provision.context import OTHER_PACKAGES, Outcome, StepContext
from llamalift.provision.engine.chosen import require_notes
from llamalift.storage import kept
from llamalift.transfer.copying import Copier
from llamalift.values.progress import Report, duration


def needs_packages(context: StepContext) -> bool:
    """Return whether the stack has Python packages of its own."""
    return bool(context.plan.packages)


def install_packages(context: StepContext, report: Report) -> Outcome:
    """Install the stack's own Python packages, for jobs."""
    agent = context.agent
    plan = context.plan
    locked = context.locked.requirements
    folder = f"packages/{fingerprint([plan.packages, context.facts.python])}"
    files = agent.call(read_notes, folder=folder)
    is_new = files is None
    if files is None:
        _require_venv(context, report)
        agent.start(packages.install, name="packages", report=report)(
            folder=folder,
            wanted=list(plan.packages),
            pypi=plan.mirrors.pypi,
            locked=locked,
        )
        files = require_notes(agent, folder)
    text = f"{', '.join(plan.packages)} {'installed' if is_new else 'are there'}"
    # Under --locked, the lock file of a proven host that had no packages allows none.
    is_held = bool(locked) or (context.strict and context.locked.install is not None)
    departs = is_held and locked != files
    if departs:
        text += f", with {context.allow_departure(OTHER_PACKAGES)}"
    agent.call(packages.choose_packages, folder=folder)
    return Outcome(changed=is_new or departs, text=text, observed={"requirements": files})


def needs_keep(context: StepContext) -> bool:
    """Return whether the stack keeps folders, or the host still does so for an earlier plan."""
    return bool(context.plan.keep) or "keep" in context.agent.holds


def keep_folders(context: StepContext, report: Report) -> Outcome:
    """Put the kept folders back, and have the host copy them to the bucket from now on."""
    agent = context.agent
    keeping = context.plan.keep
    if not (keeping and keeping.bucket):
        agent.call(keep_timer.stop_timer)
    if keeping is None:
        return Outcome(changed=True, text="nothing is kept")
    new = sorted(set(keeping.folders) - set(agent.call(keep_timer.note_restored, add=[])))
    stored = kept.read_manifest(keeping) if new and keeping.bucket else {}
    count = sum(_put_back(context, keeping, folder, stored, report) for folder in new)
    agent.call(keep_timer.note_restored, add=new)

    text = f"{', '.join(keeping.folders)} will be copied to {keeping.place}"
    if count:
        text = f"put {count} {'file' if count == 1 else 'files'} back; {text}"
    if not keeping.bucket:
        return Outcome(changed=bool(new), text=f"{text} by `down`")
    settings = kept.sign_host_settings(keeping, context.plan.timeouts.stall)
    agent.call(keep_timer.start_timer, settings=settings, unit_user=context.unit_user)
    text += f" every {duration(keeping.seconds)}"
    if "x-amz-security-token" in settings["shelf"]["fields"]:
        text += "; warning: only until your temporary AWS credentials expire. `run` renews that"
    return Outcome(changed=True, text=text)


def _require_venv(context: StepContext, report: Report) -> None:
    agent = context.agent
    if not agent.call(find_missing_programs, programs=["venv"]):
        return
    if not context.facts.can_install:
        raise LlamaliftError(
            "The stack's packages need Python's venv, which cannot be installed on this host.",
            remedy="Install python3-venv there.",
        )
    agent.start(apt.install, name="apt-venv", report=report)(
        packages=["python3-venv"],
        lock_timeout=context.plan.timeouts.apt_lock,
    )


def _put_back(
    context: StepContext,
    keeping: KeepPlan,
    folder: str,
    stored: keep_bucket.Folders,
    report: Report,
) -> int:
    """Restore one kept folder, and return the number of files that the host lacked.

    What the host has already is newer than the kept copy, or is its owner's.
    """
    agent = context.agent
    source = Path(keeping.here, folder.lstrip("/"))
    in_bucket = any(entry["kind"] == "file" for entry in stored.get(folder, {}).values())
    if folder.startswith("/") and (in_bucket or source.is_dir()):
        agent.call(keep_timer.make_folder, folder=folder)
    if not in_bucket:
        return Copier(agent, report).push(source, folder, overwrite=False).files
    wanted = agent.call(
        find_lacking, top=folder, entries=kept.list_entries(stored, folder), overwrite=False
    )
    if wanted:
        agent.start(keep_timer.restore_folder, name="keep", report=report)(
            top=folder,
            entries=kept.sign_entries(keeping, folder, wanted),
            stall=context.plan.timeouts.stall,
        )
    return sum(entry["kind"] == "file" for entry in wanted)
