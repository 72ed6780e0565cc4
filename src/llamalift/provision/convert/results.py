"""Moving a recipe's result between a host and the cache, and holding it against the lock."""

import shutil
from pathlib import Path

from llamalift.debug import log_swallowed
from llamalift.errors import LlamaliftError
from llamalift.folders import local_cache_folder
from llamalift.onhost.convert.results import find_result, record_result
from llamalift.onhost.download.checked_file import (
    CheckedFile,
    ChecksumMismatch,
    HostFile,
    survey_files,
)
from llamalift.onhost.install.cache import lock_cache
from llamalift.plan.part import Part
from llamalift.provision.context import StepContext
from llamalift.remote.agent import Agent
from llamalift.storage.results import ResultManifest, ResultStore
from llamalift.transfer.copying import Copier
from llamalift.transfer.downloads import ModelDownloader
from llamalift.transfer.single_file import FileCopier
from llamalift.values.lock import MadeFile
from llamalift.values.progress import Report, size


def find_on_host(context: StepContext, part: Part) -> ResultManifest | None:
    """Return the manifest of a part's result, if the host has that whole."""
    notes = context.agent.reach_online().call(find_result, part.path_on_host)
    return ResultManifest.model_validate(notes) if notes else None


def accept_result(context: StepContext, part: Part, manifest: ResultManifest) -> str:
    """Note a result for the lock file. Return a warning, or raise, if that names another file."""
    made = MadeFile(size=manifest.size, sha256=manifest.sha256)
    locked = context.locked.results.get(part.key, made)
    warning = ""
    if made != locked:
        change = context.allow_departure(
            f"a {part.locked.file_name} with SHA-256 {made.sha256[:12]} in place of the locked "
            f"{locked.sha256[:12]}"
        )
        warning = f"\nwarning: other tools or another kind of CPU made {change}."
    context.observed.setdefault("results", {})[part.key] = made
    context.observed.setdefault("tools", {}).update(manifest.tools)
    return warning


def restore_result(
    context: StepContext, part: Part, store: ResultStore, manifest: ResultManifest, report: Report
) -> bool:
    """Put the store's result on the host. If it is damaged, drop it there and return False."""
    agent = context.agent.reach_online()
    file = manifest.host_file(part)
    survey = agent.call(survey_files, files=[file])
    needed = file["size"] - survey["missing"].get(file["path"], file["size"])
    if needed > survey["free"]:
        raise LlamaliftError(
            f"{part.locked.file_name} needs {size(needed)} more on the host's disk, which has "
            f"{size(survey['free'])} free.",
            remedy="Make room, or choose a smaller quantisation.",
        )
    source = store.locate(part, manifest)
    try:
        if isinstance(source, Path):
            FileCopier(agent, report).copy_to_host(file, source)
        else:
            downloader = ModelDownloader(agent, context.plan.timeouts.stall, report)
            downloader.download_signed(file, source)
    except ChecksumMismatch as error:
        log_swallowed(error)
        store.drop(part, manifest)
        return False
    agent.call(record_result, tools=manifest.tools, **file)
    return True


def save_result(
    context: StepContext, part: Part, store: ResultStore, manifest: ResultManifest, report: Report
) -> None:
    """Copy the host's result into the store."""
    file = manifest.host_file(part)
    agent = context.agent.reach_online()
    target = store.locate(part, manifest)
    if isinstance(target, Path):
        _pull(agent, file, target, report)
    else:
        stall = context.plan.timeouts.stall
        FileCopier(agent, report).copy_to_bucket(file, target, operation="store", stall=stall)
    store.add(part, manifest)


def _pull(agent: Agent, file: HostFile, target: Path, report: Report) -> None:
    """Copy a file off the host through OpenSSH, as `pull` does, and check it."""
    with lock_cache(local_cache_folder()):  # which closes a new cache to other users
        target.parent.mkdir(parents=True, exist_ok=True)
    if (free := shutil.disk_usage(target.parent).free) < file["size"]:
        raise LlamaliftError(f"It takes {size(file['size'])}, and {size(free)} are free here.")
    checked = CheckedFile(target, file["size"], file["sha256"])
    Copier(agent, report).pull(f"{agent.root}/{file['path']}", checked.part)
    checked.finish()
