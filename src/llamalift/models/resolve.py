"""From a model's source to its files, their checksums and its shape."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Literal
from urllib.parse import unquote, urlsplit

from llamalift.errors import BadInput, suggest
from llamalift.models import hub, safetensors, web
from llamalift.models.checksums import sha256_of
from llamalift.models.pick import models_among, pick, shard_names
from llamalift.plan.model import ModelPlan, plan_model
from llamalift.spec.model import ModelSpec
from llamalift.spec.source import HubSource, PathSource, parse_source, without_secrets
from llamalift.values.model import LockedModel, ModelFile
from llamalift.values.progress import Report
from llamalift.values.shape import Shape

_Found = tuple[LockedModel, Literal["hub", "url", "file"], Sequence[object]]


@dataclass(frozen=True)
class Resolver:
    base: Path
    """The folder that relative paths start from."""
    convert: bool
    """Off for a plan or preview, which then sizes safetensors from their config.json."""
    stall: float
    report: Report

    def resolve(self, spec: ModelSpec, locks: Sequence[LockedModel]) -> ModelPlan:
        """What is locked is taken as it stands, with no request to the Hub."""
        name, source = without_secrets(spec.source), parse_source(spec.source)
        locked = next((each for each in locks if each.source == name), None)
        if isinstance(source, HubSource):
            found = self._from_hub(name, source, locked)
        elif isinstance(source, PathSource):
            found = self._from_path(name, source, locked)
        else:
            found = _from_url(name, source.url, spec.sha256, locked)
        checksums = tuple(file.sha256 for file in found[0].files)
        if spec.sha256 and all(checksums) and spec.sha256 != checksums:
            raise BadInput(
                f"{name} has SHA-256 {', '.join(checksums)}, not the one in the stack file. "
                "Correct the source, or the sha256."
            )
        return plan_model(spec, found[0], found[1], tuple(str(place) for place in found[2]))

    def _from_hub(self, name: str, source: HubSource, locked: LockedModel | None) -> _Found:
        if locked and locked.commit:
            repository = hub.Repository(source.repo, locked.commit, locked.needs_token)
            if not locked.converted:
                return locked, "hub", [repository.url(file.path) for file in locked.files]
        else:
            repository = hub.Repository.find(source.repo, source.revision)
        origin = partial(
            LockedModel, source=name, commit=repository.commit, needs_token=repository.needs_token
        )
        target = safetensors.converted_path(source.repo, [source.repo, repository.commit])
        if target.exists() and not (source.tag or source.path):
            return self._local(origin, [target], locked, converted=True)
        files = repository.files()
        if safetensors.weights_among(files) and not models_among(files):
            if source.tag or source.path:
                raise BadInput(
                    f"{source.repo} holds safetensors and no GGUF file. Write the repository's "
                    "name alone to have it converted to 16 bits, or name a GGUF repository."
                )
            shape = safetensors.hub_config(repository, files).shape()
            if not self.convert:
                return _unconverted(origin, target, shape, locked)
            safetensors.convert_repository(repository, files, target, self.stall, self.report)
            return self._local(origin, [target], locked, converted=True)
        chosen = [
            ModelFile(path=path, size=files[path].size, sha256=_hub_sha256(repository, files, path))
            for path in pick(source.repo, files, source.tag, source.path)
        ]
        shape = _shape(chosen, [partial(repository.read, file.path) for file in chosen])
        locked = origin(files=tuple(chosen), shape=shape)
        return locked, "hub", [repository.url(file.path) for file in chosen]

    def _from_path(self, name: str, source: PathSource, locked: LockedModel | None) -> _Found:
        try:
            path = self.base / Path(source.path).expanduser()
        except RuntimeError:
            raise BadInput(f"{source.path} starts at no known home. Write ~/ for yours.") from None
        origin = partial(LockedModel, source=name)
        if not path.exists():
            near = [each.name for each in path.parent.glob("*.gguf")]
            raise BadInput(f"There is no model at {path}. {suggest(path.name, near)}".strip())
        folder = path if path.is_dir() else path.parent
        names = [each.name for each in folder.iterdir()]
        if path.is_dir() and safetensors.weights_among(names) and not models_among(names):
            shape = safetensors.folder_config(path).shape()
            target = safetensors.converted_path(path.name, safetensors.folder_identity(path))
            if not (self.convert or target.exists()):
                return _unconverted(origin, target, shape, locked)
            safetensors.convert_folder(path, target, self.report)
            return self._local(origin, [target], locked, converted=True)
        if path.is_file() and path.suffix.lower() != ".gguf":
            return self._local(origin, [path], locked)
        chosen = pick(str(folder), names, None, None if path.is_dir() else path.name)
        return self._local(origin, [folder / each for each in chosen], locked)

    def _local(
        self,
        origin: Callable[..., LockedModel],
        paths: list[Path],
        locked: LockedModel | None,
        converted: bool = False,
    ) -> _Found:
        files = tuple(
            ModelFile(path=path.name, size=path.stat().st_size, sha256=sha256_of(path, self.report))
            for path in paths
        )
        if not (locked and locked.files == files):
            shape = _shape(files, [partial(_read_file, path) for path in paths])
            locked = origin(files=files, shape=shape, converted=converted)
        return locked, "file", paths


def check_access(model: ModelPlan) -> None:
    """Ask for a byte of each file, so that a missing token shows before anything is rented."""
    source = parse_source(model.locked.source)
    for file, location in zip(model.locked.files, model.locations, strict=True):
        if model.origin == "url":
            web.read_url(location, 0, 1)
        elif model.origin == "hub" and isinstance(source, HubSource) and model.locked.commit:
            hub.Repository(source.repo, model.locked.commit, model.locked.needs_token).read(
                file.path, 0, 1
            )


def _from_url(
    name: str, url: str, checksums: tuple[str, ...], locked: LockedModel | None
) -> _Found:
    parts = urlsplit(url)
    urls = [parts._replace(path=path).geturl() for path in shard_names(parts.path)]
    if len(urls) != len(checksums):
        raise BadInput(
            f"{name} has {len(urls)} part(s). Give sha256 one checksum for each, in order."
        )
    if not (locked and tuple(file.sha256 for file in locked.files) == checksums):
        files = tuple(
            ModelFile(path=_file_name(each), size=web.size_of(each), sha256=checksum)
            for each, checksum in zip(urls, checksums, strict=True)
        )
        shape = _shape(files, [partial(web.read_url, each) for each in urls])
        locked = LockedModel(source=name, files=files, shape=shape)
    return locked, "url", urls


def _file_name(url: str) -> str:
    name = PurePosixPath(unquote(urlsplit(url).path)).name
    return name if name.strip(".") and name.isprintable() else "model.gguf"


def _hub_sha256(repository: hub.Repository, files: dict[str, hub.HubFile], path: str) -> str:
    file = files[path]
    return file.sha256 or hashlib.sha256(repository.read(path, 0, file.size)).hexdigest()


def _unconverted(
    origin: Callable[..., LockedModel], target: Path, shape: Shape, locked: LockedModel | None
) -> _Found:
    file = ModelFile(path=target.name, size=shape.tensor_bytes, sha256="")
    return locked or origin(files=(file,), shape=shape, converted=True), "file", [target]


def _shape(files: Sequence[ModelFile], readers: Sequence[Callable[[int, int], bytes]]) -> Shape:
    # The reader brings in numpy, which an `up` with nothing to do has no use for.
    from llamalift.models.header import read_header, shape_of

    pairs = zip(files, readers, strict=True)
    return shape_of(files[0].path, [read_header(f.path, f.size, read) for f, read in pairs])


def _read_file(path: Path, offset: int, length: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(length)
