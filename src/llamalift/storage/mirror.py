"""Models in the team's bucket, each under its SHA-256."""

from pathlib import Path

from llamalift.plan.part import Part
from llamalift.plan.plan import Plan
from llamalift.storage.bucket import Item
from llamalift.values.lock import ModelFile
from llamalift.values.progress import Report


def locate_copy(plan: Plan, part: Part, file: ModelFile) -> Item | None:
    """Return where the file's copy belongs in the bucket, if it is to have one."""
    if not (plan.cache.models and file.sha256) or part.origin in ("s3", "cluster"):
        return None
    if part.locked.recipe:
        return None  # its result is kept instead
    if part.origin == "file" and plan.machine.kind.is_this_computer:
        return None  # it is used where it lies
    return Item(f"{plan.cache.bucket}/models/{file.sha256}.gguf")


def find_copy(plan: Plan, part: Part, file: ModelFile) -> Item | None:
    """Return the file's copy in the bucket, if it is there and of the right size."""
    item = locate_copy(plan, part, file)
    stored = item.stat() if item else None
    return item if stored and stored.size == file.size else None


def upload_own(plan: Plan, part: Part, report: Report) -> bool:
    """Copy the files that only this computer has, and return whether there were any."""
    uploaded = False
    for file, path in zip(part.locked.files, part.locations, strict=True):
        item = locate_copy(plan, part, file) if part.origin == "file" else None
        if item and not find_copy(plan, part, file):
            item.upload(Path(path), file.sha256, report)
            uploaded = True
    return uploaded
