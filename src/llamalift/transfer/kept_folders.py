"""Copying a machine's kept folders off it, before its disk is erased."""

import os
from dataclasses import dataclass
from pathlib import Path

from llamalift.onhost.work import file_list, keep_bucket
from llamalift.plan.work import Keeping
from llamalift.remote.agent import Agent
from llamalift.spec.stack import Timeouts
from llamalift.storage import kept
from llamalift.transfer.copying import Copied, Copier
from llamalift.values.progress import Progress, Report


@dataclass(frozen=True)
class Kept:
    folders: tuple[str, ...]
    place: str
    copied: Copied
    missing: list[str]

    def __str__(self) -> str:
        found = [folder for folder in self.folders if folder not in self.missing]
        words = [f"Kept {', '.join(found)} in {self.place}: {self.copied}."] if found else []
        words += [f"There is no {' and no '.join(self.missing)} to keep."] if self.missing else []
        return " ".join(words)


def copy_off(agent: Agent, keeping: Keeping, report: Report) -> Kept:
    if keeping.bucket:
        settings = kept.host_settings(keeping, Timeouts().stall)
        saved = agent.call("keep_now", report, settings=settings)
        missing = saved.pop("missing")
        return Kept(keeping.folders, keeping.place, Copied(**saved), missing)
    copier, whole, missing = Copier(agent, report), Copied(), []
    for folder in keeping.folders:
        copied = copier.pull(folder, Path(keeping.here, folder.lstrip("/")), durable=True)
        whole += copied
        missing += [] if copied.found else [folder]
    return Kept(keeping.folders, keeping.here, whole, missing)


def fetch(keeping: Keeping, report: Report) -> Kept:
    """From the bucket to this computer. Needs no machine."""
    stored, whole = kept.manifest(keeping), Copied()
    for folder in (folder for folder in keeping.folders if folder in stored):
        top = os.path.realpath(Path(keeping.here, folder.lstrip("/")))
        entries = kept.listed(stored, folder)
        lacking = file_list.lacking(top, entries)

        def on_progress(path: str, done: int, total: int, folder: str = folder) -> None:
            report(Progress(file_list.under(folder, path), done, total))

        signed = kept.signed(keeping, folder, lacking)
        keep_bucket.fetch(top, signed, Timeouts().stall, on_progress, durable=True)
        new, every = (sum(e["kind"] == "file" for e in each) for each in (lacking, entries))
        whole += Copied(files=new, bytes=file_list.bytes_in(lacking), unchanged=every - new)
    missing = [folder for folder in keeping.folders if folder not in stored]
    return Kept(keeping.folders, keeping.here, whole, missing)
