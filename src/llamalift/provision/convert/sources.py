"""Bringing a recipe's inputs to the host that carries it out."""

import posixpath
from dataclasses import dataclass
from pathlib import Path

from llamalift.errors import LlamaliftError
from llamalift.models.sources import hub
from llamalift.onhost.convert.making import Order, is_converted
from llamalift.onhost.convert.results import WORK_FOLDER
from llamalift.onhost.download.checked_file import HostFile, survey_files
from llamalift.onhost.download.downloader import Download
from llamalift.plan.part import Part
from llamalift.plan.routes.quantizer import quantizer_type, script_type
from llamalift.provision.context import StepContext
from llamalift.storage.bucket import Item
from llamalift.transfer.downloads import ModelDownloader, as_download
from llamalift.transfer.single_file import FileCopier
from llamalift.values.lock import ModelFile, Recipe
from llamalift.values.progress import Report, size

# transformers drops the prediction layers of these when it saves a fine-tune.
_HEAD_IS_ASSUMED = ("qwen3next", "qwen35", "qwen35moe")


@dataclass(frozen=True)
class _Input:
    """One file that a recipe reads."""

    name: str
    """Within the model's folder."""
    file: HostFile
    location: str
    needs_token: bool

    @property
    def is_own(self) -> bool:
        """Whether it lies on this computer."""
        return "://" not in self.location

    def is_in_place(self, context: StepContext) -> bool:
        return self.is_own and context.agent.host.is_local

    def path_for(self, context: StepContext) -> str:
        return self.location if self.is_in_place(context) else self.file["path"]


def recipe_of(part: Part) -> Recipe:
    """Return the recipe of a part that is known to have one."""
    assert part.locked.recipe is not None
    return part.locked.recipe


def work_path(part: Part, name: str) -> str:
    """Return the path of a file that the host needs only until the part's result is whole."""
    return f"{posixpath.dirname(part.path_on_host)}/{WORK_FOLDER}/{name}"


def write_order(context: StepContext, part: Part) -> Order:
    """Return what the host has to know to make the part's result."""
    recipe = recipe_of(part)
    extra = _extra_input(part)
    shape = part.locked.shape
    return Order(
        result=part.path_on_host,
        name=recipe.result.removesuffix(".gguf").removesuffix(f"-{recipe.quantize}"),
        sources={each.name: each.path_for(context) for each in _source_inputs(part)},
        extra=extra.path_for(context) if extra else None,
        is_adapter=recipe.kind == "adapter",
        lacks_head=shape.architecture in _HEAD_IS_ASSUMED and not shape.idle_bytes,
        float_type=script_type(recipe),
        quantize=quantizer_type(part),
    )


def bring_inputs(context: StepContext, part: Part, report: Report) -> int:
    """Download or upload what the host lacks of a recipe's inputs, and return those bytes."""
    agent = context.agent
    inputs = [*_source_inputs(part), *filter(None, [_extra_input(part)])]
    inputs = [each for each in inputs if not each.is_in_place(context)]
    survey = agent.call(survey_files, files=[each.file for each in inputs])
    missing = [each for each in inputs if each.file["path"] in survey["missing"]]
    to_bring = sum(each.file["size"] for each in missing) - sum(survey["missing"].values())
    _require_room(context, part, to_bring, survey["free"])

    downloader = ModelDownloader(agent, context.plan.timeouts.stall, report)
    from_web: list[Download] = []
    for each in missing:
        if each.is_own:
            FileCopier(agent, report).copy_to_host(each.file, Path(each.location))
        elif each.location.startswith("s3://"):
            downloader.download_signed(each.file, Item(each.location))
    # All of them, so that a download which runs already is followed and not begun anew.
    for each in inputs:
        if each.location.startswith(("http://", "https://")):
            token = hub.token() if each.needs_token else None
            from_web.append({**as_download(each.file, each.location), "token": token})
    if missing and from_web:
        downloader.download(from_web)
    return sum(each.file["size"] for each in missing)


def _require_room(context: StepContext, part: Part, to_bring: int, free: int) -> None:
    needed = to_bring + part.size
    if quantizer_type(part) and not context.agent.call(is_converted, part.path_on_host):
        needed += recipe_of(part).scratch_bytes
    if needed > free:
        disk = "this computer's disk" if context.agent.host.is_local else "the host's disk"
        raise LlamaliftError(
            f"Making {part.locked.file_name} needs about {size(needed)} more on {disk}, which has "
            f"{size(free)} free.",
            remedy="Make room, or serve a GGUF file that was made elsewhere.",
        )


def _source_inputs(part: Part) -> list[_Input]:
    """Return the source's files. One that lies in a folder of its repository is that folder."""
    top = posixpath.commonpath([posixpath.dirname(file.path) for file in part.locked.files])
    inputs = []
    for file, location in zip(part.locked.files, part.locations, strict=True):
        name = file.path.removeprefix(f"{top}/")
        on_host = _host_file(part, f"source/{name}", file)
        inputs.append(_Input(name, on_host, location, part.locked.needs_token))
    return inputs


def _extra_input(part: Part) -> _Input | None:
    extra = recipe_of(part).extra
    if not (extra and part.extra_location):
        return None
    on_host = _host_file(part, "extra", extra.file)
    return _Input("extra", on_host, part.extra_location, extra.needs_token)


def _host_file(part: Part, name: str, file: ModelFile) -> HostFile:
    return {"path": work_path(part, name), "size": file.size, "sha256": file.sha256}
