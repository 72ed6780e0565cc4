"""Steps that bring the models' files to the host, and copy them to the team's bucket."""

import re
from pathlib import Path

from llamalift.errors import Cancelled, LlamaliftError
from llamalift.onhost.runtime.wire import HostError
from llamalift.plan.part import Part
from llamalift.provision.context import StepContext
from llamalift.storage import mirror as copies
from llamalift.storage.bucket import Item
from llamalift.transfer import single_file
from llamalift.transfer.single_file import File
from llamalift.values.progress import Report, size

_SIGNATURES = 4
_NAMES = {"main": "", "draft": "'s draft", "vision": "'s projector"}


def models(setup: StepContext, report: Report) -> str:
    """Download or upload the models, and check each file's size and SHA-256."""
    parts = [(f"{m.alias}{_NAMES[p.role]}", p) for m in setup.plan.models for p in m.parts]
    return "; ".join(f"{name} {_bring(setup, name, part, report)}" for name, part in parts)


def needs_mirror(setup: StepContext) -> bool:
    return setup.plan.cache.models


def mirror(setup: StepContext, report: Report) -> str:
    """Have the host copy the models that it downloaded into the bucket."""
    plan, copied = setup.plan, 0
    try:
        for part in (part for model in plan.models for part in model.parts):
            for file, on_host in zip(part.locked.files, part.host_files(), strict=True):
                if (item := copies.place(plan, part, file)) and not copies.copy_of(
                    plan, part, file
                ):
                    single_file.to_bucket(
                        setup.agent.online, "mirror", on_host, item, plan.timeouts.stall, report
                    )
                    copied += file.size
    except Cancelled:
        raise
    except LlamaliftError as error:
        return f"warning: the models were not copied to the bucket. {error}"
    return (
        f"copied {size(copied)} to {plan.cache.bucket}" if copied else "the bucket has the models"
    )


def _bring(setup: StepContext, name: str, part: Part, report: Report) -> str:
    agent, files = setup.agent.online, part.host_files()
    survey = agent.call("files", files=files)
    if not (missing := survey["missing"]):
        return "is there"
    if part.origin == "file" and agent.host.is_local:
        for file, path in zip(files, part.locations, strict=True):
            agent.call("link", file=file, target=path)
        return "is used where it lies"
    if part.origin == "cluster":
        for file, path in zip(files, part.locations, strict=True):
            agent.call("use_in_place", report, file=file, path=path)
        return "is used where it lies"
    needed = sum(file["size"] - missing.get(file["path"], file["size"]) for file in files)
    if needed > survey["free"]:
        raise LlamaliftError(
            f"{name} needs {size(needed)} more on the host's disk, which has "
            f"{size(survey['free'])} free. Make room, or choose a smaller quantisation."
        )
    resumed = f", resumed at {size(sum(missing.values()))}" if any(missing.values()) else ""
    how = _from_mirror(setup, part, files, report) or _from_origin(setup, part, files, report)
    return f"{how}, {size(part.size)}{resumed}"


def _from_mirror(setup: StepContext, part: Part, files: list[File], report: Report) -> str | None:
    plan = setup.plan
    copies.upload_own(plan, part, report)
    items = [item for file in part.locked.files if (item := copies.copy_of(plan, part, file))]
    if len(items) < len(files):
        return None
    for file, item in zip(files, items, strict=True):
        try:
            _download_signed(setup, file, item, report)
        except HostError as error:
            # The source still has it, and a bad copy is made anew.
            if "is not the expected file" in str(error):
                item.delete()
            return None
    return "downloaded from the bucket"


def _from_origin(setup: StepContext, part: Part, files: list[File], report: Report) -> str:
    pairs = list(zip(files, part.locations, strict=True))
    if part.origin == "file":
        for file, path in pairs:
            single_file.to_host(setup.agent.online, file, Path(path), report)
        return "uploaded"
    if part.origin == "s3":
        for file, url in pairs:
            _download_signed(setup, file, Item(url), report)
    else:
        token = setup.hub_token if part.needs_token else None
        _download(setup, [{**file, "url": url, "token": token} for file, url in pairs], report)
    return "downloaded"


def _download_signed(setup: StepContext, file: File, item: Item, report: Report) -> None:
    """A signature ends with the credentials that made it, perhaps in the middle of the file."""
    for left in reversed(range(_SIGNATURES)):
        try:
            _download(setup, [{**file, "url": item.signed()}], report)
            return
        except HostError as error:
            if not (left and re.search("answered HTTP 40[03]", str(error))):
                raise


def _download(setup: StepContext, files: list[File], report: Report) -> None:
    stall = setup.plan.timeouts.stall
    setup.agent.online.job("models", "download", report, files=files, stall=stall, last=True)
