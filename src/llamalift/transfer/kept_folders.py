"""Copying a machine's kept folders off it before its disk is erased, and out of the bucket."""

import os
from dataclasses import dataclass
from pathlib import Path

from llamalift.onhost.work import file_list, keep_bucket, keep_timer
from llamalift.plan.work import KeepPlan
from llamalift.remote.agent import Agent
from llamalift.spec.stack import Timeouts
from llamalift.storage import kept
from llamalift.transfer.copying import Copied, Copier
from llamalift.values.progress import Progress, Report


@dataclass(frozen=True)
class Kept:
    """What a copy of the kept folders did. As text, it is the sentences that tell the user."""

    folders: tuple[str, ...]
    place: str
    copied: Copied
    missing: list[str]
    """The folders that the source does not have."""

    def __str__(self) -> str:
        sentences = []
        if found := [folder for folder in self.folders if folder not in self.missing]:
            sentences.append(f"Kept {', '.join(found)} in {self.place}: {self.copied}.")
        if self.missing:
            sentences.append(f"There is no {' and no '.join(self.missing)} to keep.")
        return " ".join(sentences)


def copy_off(agent: Agent, keeping: KeepPlan, report: Report) -> Kept:
    """Copy the kept folders from the host to the bucket, or with none to this computer."""
    if keeping.bucket:
        return _copy_to_bucket(agent, keeping, report)
    copier = Copier(agent, report)
    total = Copied()
    missing = []
    for folder in keeping.folders:
        copied = copier.pull(folder, _path_here(keeping, folder), durable=True)
        total += copied
        if not copied.found:
            missing.append(folder)
    return Kept(keeping.folders, keeping.here, total, missing)


def fetch(keeping: KeepPlan, report: Report) -> Kept:
    """Copy the kept folders from the bucket to this computer. This needs no machine."""
    manifest = kept.read_manifest(keeping)
    total = Copied()
    missing = []
    for folder in keeping.folders:
        if folder in manifest:
            total += _fetch_folder(keeping, manifest, folder, report)
        else:
            missing.append(folder)
    return Kept(keeping.folders, keeping.here, total, missing)


def _copy_to_bucket(agent: Agent, keeping: KeepPlan, report: Report) -> Kept:
    settings = kept.sign_host_settings(keeping, Timeouts().stall)
    saved = agent.call_with_progress(keep_timer.copy_now, report)(settings)
    copied = Copied(
        files=saved["files"],
        bytes=saved["bytes"],
        unchanged=saved["unchanged"],
        skipped=saved["skipped"],
        older=saved.get("older", []),
    )
    return Kept(keeping.folders, keeping.place, copied, saved["missing"])


def _fetch_folder(
    keeping: KeepPlan, manifest: keep_bucket.Folders, folder: str, report: Report
) -> Copied:
    top = os.path.realpath(_path_here(keeping, folder))
    entries = kept.list_entries(manifest, folder)
    lacking = file_list.select_lacking(top, entries)

    def on_progress(path: str, done: int, total: int) -> None:
        report(Progress(file_list.under(folder, path), done, total))

    signed = kept.sign_entries(keeping, folder, lacking)
    keep_bucket.fetch_entries(top, signed, Timeouts().stall, on_progress, durable=True)
    new = file_list.count_files(lacking)
    unchanged = file_list.count_files(entries) - new
    return Copied(files=new, bytes=file_list.count_bytes(lacking), unchanged=unchanged)


def _path_here(keeping: KeepPlan, folder: str) -> Path:
    return Path(keeping.here, folder.lstrip("/"))
