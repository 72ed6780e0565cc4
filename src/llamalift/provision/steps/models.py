"""Steps that bring the models' files to the host, and copy them to the team's bucket."""

import re
from pathlib import Path

from llamalift.debug import log_swallowed
from llamalift.errors import Cancelled, LlamaliftError
from llamalift.onhost.runtime.wire import HostError
from llamalift.plan.part import Part
from llamalift.provision.context import Outcome, StepContext
from llamalift.storage import mirror
from llamalift.storage.bucket import Item
from llamalift.transfer import single_file
from llamalift.transfer.single_file import File
from llamalift.values.progress import Report, size

_SIGNATURES = 4
_ROLE_SUFFIXES = {"main": "", "draft": "'s draft", "vision": "'s projector"}


def bring_models(context: StepContext, report: Report) -> Outcome:
    """Download or upload the models, and check each file's size and SHA-256."""
    outcomes = [
        _bring_part(context, f"{model.alias}{_ROLE_SUFFIXES[part.role]}", part, report)
        for model in context.plan.models
        for part in model.parts
    ]
    return Outcome(
        changed=any(outcome.changed for outcome in outcomes),
        text="; ".join(outcome.text for outcome in outcomes),
    )


def needs_mirror(context: StepContext) -> bool:
    """Return whether the stack keeps copies of its models in its bucket."""
    return context.plan.cache.models


def mirror_models(context: StepContext, report: Report) -> Outcome:
    """Have the host copy the models that it downloaded into the bucket."""
    plan = context.plan
    parts = [part for model in plan.models for part in model.parts]
    try:
        copied = sum(_mirror_part(context, part, report) for part in parts)
    except Cancelled:
        raise
    except LlamaliftError as error:
        warning = f"warning: the models were not copied to the bucket. {error}"
        return Outcome(changed=True, text=warning)
    if not copied:
        return Outcome(changed=False, text="the bucket has the models")
    return Outcome(changed=True, text=f"copied {size(copied)} to {plan.cache.bucket}")


def _mirror_part(context: StepContext, part: Part, report: Report) -> int:
    """Copy the files that the bucket lacks, and return their bytes."""
    plan = context.plan
    copied = 0
    for file, on_host in zip(part.locked.files, part.host_files(), strict=True):
        item = mirror.locate_copy(plan, part, file)
        if item and not mirror.find_copy(plan, part, file):
            single_file.to_bucket(
                context.agent.reach_online(), "mirror", on_host, item, plan.timeouts.stall, report
            )
            copied += file.size
    return copied


def _bring_part(context: StepContext, name: str, part: Part, report: Report) -> Outcome:
    agent = context.agent.reach_online()
    files = part.host_files()
    survey = agent.call("files", files=files)
    # Each path, with the bytes that have arrived.
    missing = survey["missing"]
    if not missing:
        return Outcome(changed=False, text=f"{name} is there")
    if part.origin == "file" and agent.host.is_local:
        for file, path in zip(files, part.locations, strict=True):
            agent.call("link", file=file, target=path)
        return Outcome(changed=True, text=f"{name} is used where it lies")
    if part.origin == "cluster":
        for file, path in zip(files, part.locations, strict=True):
            agent.call("use_in_place", report, file=file, path=path)
        return Outcome(changed=True, text=f"{name} is used where it lies")

    needed = sum(file["size"] - missing[file["path"]] for file in files if file["path"] in missing)
    if needed > survey["free"]:
        raise LlamaliftError(
            f"{name} needs {size(needed)} more on the host's disk, which has "
            f"{size(survey['free'])} free.",
            remedy="Make room, or choose a smaller quantisation.",
        )
    if _bring_from_mirror(context, part, report):
        how = "downloaded from the bucket"
    else:
        how = _bring_from_origin(context, part, report)
    text = f"{name} {how}, {size(part.size)}"
    if arrived := sum(missing.values()):
        text += f", resumed at {size(arrived)}"
    return Outcome(changed=True, text=text)


def _bring_from_mirror(context: StepContext, part: Part, report: Report) -> bool:
    """Download the bucket's copies, and return whether that brought all of the part's files."""
    plan = context.plan
    files = part.host_files()
    mirror.upload_own(plan, part, report)
    items = [item for file in part.locked.files if (item := mirror.find_copy(plan, part, file))]
    if len(items) < len(files):
        return False
    for file, item in zip(files, items, strict=True):
        try:
            _download_signed(context, file, item, report)
        except HostError as error:
            # The source still has it, and a bad copy is made anew.
            log_swallowed(error)
            if "is not the expected file" in str(error):
                item.delete()
            return False
    return True


def _bring_from_origin(context: StepContext, part: Part, report: Report) -> str:
    """Bring the files from the model's source, and return the verb for how."""
    pairs = list(zip(part.host_files(), part.locations, strict=True))
    if part.origin == "file":
        for file, path in pairs:
            single_file.to_host(context.agent.reach_online(), file, Path(path), report)
        return "uploaded"
    if part.origin == "s3":
        for file, url in pairs:
            _download_signed(context, file, Item(url), report)
    else:
        token = context.hub_token if part.needs_token else None
        _download(context, [{**file, "url": url, "token": token} for file, url in pairs], report)
    return "downloaded"


def _download_signed(context: StepContext, file: File, item: Item, report: Report) -> None:
    """Download from a bucket, and sign again if that is refused.

    A signature ends with the credentials that made it, perhaps in the middle of the file.
    """
    for tries_left in reversed(range(_SIGNATURES)):
        try:
            _download(context, [{**file, "url": item.sign_download()}], report)
            return
        except HostError as error:
            if not (tries_left and re.search("answered HTTP 40[03]", str(error))):
                raise
            log_swallowed(error)


def _download(context: StepContext, files: list[File], report: Report) -> None:
    context.agent.reach_online().job(
        "models", "download", report, files=files, stall=context.plan.timeouts.stall, last=True
    )
