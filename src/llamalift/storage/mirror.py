"""Models in the team's bucket, each under its SHA-256."""

from pathlib import Path

from llamalift.plan.part import Part
from llamalift.plan.plan import Plan
from llamalift.storage.bucket import Item
from llamalift.values.model import ModelFile
from llamalift.values.progress import Report


def place(plan: Plan, part: Part, file: ModelFile) -> Item | None:
    """Where the file's copy belongs, if it is to have one."""
    local = part.origin == "file" and plan.machine.cloud == "local"
    if not plan.cache.models or part.origin in ("s3", "cluster") or local or not file.sha256:
        return None
    return Item(f"{plan.cache.bucket}/models/{file.sha256}.gguf")


def copy_of(plan: Plan, part: Part, file: ModelFile) -> Item | None:
    item = place(plan, part, file)
    stored = item.stored() if item else None
    return item if stored and stored.size == file.size else None


def upload_own(plan: Plan, part: Part, report: Report) -> bool:
    """Copy the files that only this computer has. Returns whether there were any."""
    uploaded = False
    for file, path in zip(part.locked.files, part.locations, strict=True):
        item = place(plan, part, file) if part.origin == "file" else None
        if item and not copy_of(plan, part, file):
            item.upload(Path(path), file.sha256, report)
            uploaded = True
    return uploaded
