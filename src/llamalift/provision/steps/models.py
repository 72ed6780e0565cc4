"""Steps that bring the models' files to the host, and copy them to the team's bucket."""

from pathlib import Path

from llamalift.debug import log_swallowed
from llamalift.errors import Cancelled, LlamaliftError
from llamalift.onhost.download.checked_file import ChecksumMismatch, link_file, survey_files
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.slurm.login_node import use_in_place
from llamalift.onhost.system.operations import list_running
from llamalift.plan.part import Part
from llamalift.provision.context import Outcome, StepContext, join_outcomes
from llamalift.provision.convert.delivery import bring_result
from llamalift.provision.volume import check_kept_models
from llamalift.storage import mirror
from llamalift.storage.bucket import Item
from llamalift.transfer.downloads import ModelDownloader, as_download
from llamalift.transfer.single_file import FileCopier
from llamalift.values.progress import Report, size

_ROLE_SUFFIXES = {"main": "", "draft": "'s draft", "vision": "'s projector", "lora": "'s adapter"}


def bring_models(context: StepContext, report: Report) -> Outcome:
    """Download or upload the models, and check each file's size and SHA-256."""
    checked = check_kept_models(context, report)
    brought = [
        _bring_part(context, f"{model.alias}{_ROLE_SUFFIXES[part.role]}", part, report)
        for model in context.plan.models
        for part in model.parts
    ]
    return join_outcomes([*checked, *brought])


def needs_mirror(context: StepContext) -> bool:
    """Return whether the stack keeps copies of its models in its bucket."""
    return context.plan.cache.models


def mirror_models(context: StepContext, report: Report) -> Outcome:
    """Have the host copy the models that it downloaded into the bucket."""
    plan = context.plan
    # The step store keeps what a recipe makes.
    parts = [part for part in plan.parts if not part.locked.recipe]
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
            copier = FileCopier(context.agent.reach_online(), report)
            copier.copy_to_bucket(on_host, item, operation="mirror", stall=plan.timeouts.stall)
            copied += file.size
    return copied


def _bring_part(context: StepContext, name: str, part: Part, report: Report) -> Outcome:
    if part.locked.recipe:
        return bring_result(context, name, part, report)
    agent = context.agent.reach_online()
    files = part.host_files()
    survey = agent.call(survey_files, files=files)
    # Each path, with the bytes that have arrived.
    missing = survey["missing"]
    if not missing:
        return Outcome(changed=False, text=f"{name} is there")
    if part.origin == "file" and agent.host.is_local:
        for file, path in zip(files, part.locations, strict=True):
            agent.call(link_file, file=file, target=path)
        return Outcome(changed=True, text=f"{name} is used where it lies")
    if part.origin == "cluster":
        for file, path in zip(files, part.locations, strict=True):
            agent.call_with_progress(use_in_place, report)(file=file, path=path)
        return Outcome(changed=True, text=f"{name} is used where it lies")

    needed = sum(file["size"] - missing[file["path"]] for file in files if file["path"] in missing)
    if needed > survey["free"]:
        raise LlamaliftError(
            f"{name} needs {size(needed)} more on the host's disk, which has "
            f"{size(survey['free'])} free.",
            remedy="Make room, or choose a smaller quantisation.",
        )
    arrived = sum(missing.values())
    # A new machine's download has had a head start, and was never cut.
    is_resumed = arrived > 0 and "models" not in agent.call(list_running)
    if _bring_from_mirror(context, part, report):
        how = "downloaded from the bucket"
    else:
        how = _bring_from_origin(context, part, report)
    text = f"{name} {how}, {size(part.size)}"
    if is_resumed:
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
            ModelDownloader(context.agent, plan.timeouts.stall, report).download_signed(file, item)
        except HostError as error:
            log_swallowed(error)  # the source still has the file
            if isinstance(error, ChecksumMismatch):
                item.delete()  # so that the step mirror makes the copy anew
            return False
    return True


def _bring_from_origin(context: StepContext, part: Part, report: Report) -> str:
    """Bring the files from the model's source, and return the verb for how."""
    pairs = list(zip(part.host_files(), part.locations, strict=True))
    if part.origin == "file":
        for file, path in pairs:
            FileCopier(context.agent.reach_online(), report).copy_to_host(file, Path(path))
        return "uploaded"
    downloader = ModelDownloader(context.agent, context.plan.timeouts.stall, report)
    if part.origin == "s3":
        for file, url in pairs:
            downloader.download_signed(file, Item(url))
    else:
        token = context.hub_token if part.needs_token else None
        files = [as_download(file, url) for file, url in pairs]
        for download in files:
            download["token"] = token
        downloader.download(files)
    return "downloaded"
