"""From a source to its files, their checksums and their shape."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from llamalift.errors import BadInput, suggest
from llamalift.models.convert import safetensors
from llamalift.models.gguf.header import read_header
from llamalift.models.gguf.shapes import cached_shape, read_shape
from llamalift.models.sources import cluster, hub, s3, url
from llamalift.models.sources.checksums import sha256_of
from llamalift.models.sources.cluster import ClusterFiles
from llamalift.models.sources.contents import Contents, Head
from llamalift.models.sources.file_names import named_file, pick_projector
from llamalift.plan.part import Part, Role
from llamalift.spec.source import (
    ClusterSource,
    HubSource,
    ListedSource,
    PathSource,
    S3Source,
    parse_source,
    without_secrets,
)
from llamalift.values.lock import LockedModel, ModelFile
from llamalift.values.progress import Report
from llamalift.values.shape import Shape, head_kind

_QUICK_TO_HASH = 256 << 20
_MAX_UNHASHED_BYTES = 128 << 20

_Lock = Callable[..., LockedModel]
"""Makes a lock's entry, with what is known of the source filled in already."""


@dataclass(frozen=True)
class Finder:
    """Finds the files that a source names, wherever they lie."""

    base: Path
    """The folder that relative paths start from."""
    convert: bool
    """Off for a plan or preview, which reads only headers, and sizes safetensors by config.json."""
    stall: float
    report: Report
    cluster: ClusterFiles | None = None

    def find(
        self,
        role: Role,
        text: str,
        sha256: tuple[str, ...] = (),
        locked: LockedModel | None = None,
        commit: str | None = None,
    ) -> Part:
        """Return the part that a source's text names, with its checksums and shape.

        What is locked is taken as it stands, with no request to the Hub.
        """
        name = without_secrets(text)
        source = parse_source(text)
        if locked and (locked.source != name or commit not in (None, locked.commit)):
            locked = None
        hashing = self.report if self.convert else None
        if isinstance(source, HubSource):
            part = self._from_hub(role, name, source, locked, commit)
        elif isinstance(source, S3Source):
            part = s3.find(role, source.url, sha256, locked, hashing)
        elif isinstance(source, ClusterSource) and self.cluster:
            part = cluster.find(role, self.cluster, source.path, sha256, locked, hashing)
        elif isinstance(source, ClusterSource | ListedSource):
            raise BadInput(
                f"{name} is only for a stack with cloud: slurm, and list: only for a main model. "
                "Name a file or a repository."
            )
        elif isinstance(source, PathSource):
            part = self._from_path(role, name, source, locked)
        else:
            part = url.find(role, name, source.url, sha256, locked)
        if role == "main" and head_kind(part.locked.shape):
            raise BadInput(
                f"{name} is a draft head, not a model. Name the model's own file, and give the "
                "head as its draft."
            )
        found = tuple(file.sha256 for file in part.locked.files)
        if sha256 and all(found) and sha256 != found:
            raise BadInput(
                f"{name} has SHA-256 {', '.join(found)}, not the one in the stack file. "
                "Correct the source, or the sha256."
            )
        return part

    def heads(self, main: Part) -> list[Head]:
        """Return the draft heads in a model's repository or folder, best first.

        This lists the repository even for a locked model. Other sources have nothing beside them.
        """
        locked = main.locked
        source = parse_source(locked.source)
        if locked.converted:
            return []
        if isinstance(source, HubSource):
            repository = open_repository(source, locked)
            return hub_contents(repository, repository.files()).heads_for(locked.files[0].path)
        if isinstance(source, PathSource):
            file = Path(main.locations[0])
            is_folder = (self.base / Path(source.path).expanduser()).is_dir()
            home = source.path if is_folder else os.path.dirname(source.path)
            if not f"{home}/".startswith(("./", "../", "~")) and not os.path.isabs(home):
                home = f"./{home}"
            contents = _folder_contents(file.parent, home.rstrip("/"), below=True)
            return contents.heads_for(file.name)
        return []

    def _from_hub(
        self,
        role: Role,
        name: str,
        source: HubSource,
        locked: LockedModel | None,
        commit: str | None,
    ) -> Part:
        repository = open_repository(source, locked, commit)
        # An earlier version may have locked a head as the model. The commit still stands.
        if locked and role == "main" and head_kind(locked.shape):
            locked = None
        if locked and locked.commit and not locked.converted:
            return _on_hub(role, repository, locked)
        lock = partial(
            LockedModel, source=name, commit=repository.commit, needs_token=repository.needs_token
        )
        target = safetensors.converted_path(source.repo, [source.repo, repository.commit])
        if role != "vision" and target.exists() and not (source.tag or source.path):
            return self._read_local(role, lock, [target], locked, converted=True)
        files = repository.files()
        contents = hub_contents(repository, files)
        if role == "vision":
            paths = [pick_projector(source.repo, files, source.tag, source.path)]
        elif not safetensors.weights_among(files) or contents.has_one_for(role):
            tag = None if source.automatic else source.tag
            paths = contents.pick(role, tag, source.path)
        elif source.tag or source.path:
            raise BadInput(
                f"{source.repo} holds safetensors and no GGUF file. Write the repository's "
                "name alone to have it converted to 16 bits, or name a GGUF repository."
            )
        else:
            shape = safetensors.hub_config(repository, files).shape()
            if not self.convert:
                return _unconverted(role, lock, target, shape, locked)
            safetensors.convert_repository(repository, files, target, self.stall, self.report)
            return self._read_local(role, lock, [target], locked, converted=True)
        return read_from_hub(role, name, repository, files, paths)

    def _from_path(
        self, role: Role, name: str, source: PathSource, locked: LockedModel | None
    ) -> Part:
        try:
            path = self.base / Path(source.path).expanduser()
        except RuntimeError:
            raise BadInput(f"{source.path} starts at no known home. Write ~/ for yours.") from None
        lock = partial(LockedModel, source=name)
        if not path.exists():
            near = [each.name for each in path.parent.glob("*.gguf")]
            raise BadInput(f"There is no model at {path}. {suggest(path.name, near)}".strip())
        if not path.is_dir() and path.suffix.lower() != ".gguf":
            return self._read_local(role, lock, [path], locked)
        folder, file = (path, None) if path.is_dir() else (path.parent, path.name)
        names = [each.name for each in folder.iterdir()]
        contents = _folder_contents(folder, str(folder), below=False)
        if role == "vision":
            chosen = [pick_projector(str(folder), names, None, file)]
        elif file:
            chosen = named_file(str(folder), names, file)
        elif not safetensors.weights_among(names) or contents.has_one_for(role):
            chosen = contents.pick_unambiguous(role)
        else:
            shape = safetensors.folder_config(path).shape()
            target = safetensors.converted_path(path.name, safetensors.folder_identity(path))
            if not (self.convert or target.exists()):
                return _unconverted(role, lock, target, shape, locked)
            safetensors.convert_folder(path, target, self.report)
            return self._read_local(role, lock, [target], locked, converted=True)
        return self._read_local(role, lock, [folder / each for each in chosen], locked)

    def _read_local(
        self,
        role: Role,
        lock: _Lock,
        paths: list[Path],
        locked: LockedModel | None,
        *,
        converted: bool = False,
    ) -> Part:
        files = [ModelFile(path=path.name, size=path.stat().st_size, sha256="") for path in paths]
        # The header comes first, so that a wrong file is refused before gigabytes are hashed.
        shape = read_shape(files, [partial(_read_file, path) for path in paths])
        sizes = [file.size for file in files]
        # A preview needs checksums only to tell whether files of the locked sizes have changed.
        alike = locked is not None and sizes == [file.size for file in locked.files]
        may_read = self.convert or alike or sum(sizes) < _QUICK_TO_HASH
        hashed = tuple(
            file.model_copy(update={"sha256": sha256_of(path, self.report, may_read=may_read)})
            for file, path in zip(files, paths, strict=True)
        )
        if not (locked and locked.files == hashed):
            locked = lock(files=hashed, shape=shape, converted=converted)
        return Part(role=role, locked=locked, origin="file", locations=tuple(map(str, paths)))


def open_repository(
    source: HubSource, locked: LockedModel | None = None, commit: str | None = None
) -> hub.Repository:
    """Return a repository at its locked commit, or else ask the Hub for the commit."""
    if locked and locked.commit:
        return hub.Repository(source.repo, locked.commit, needs_token=locked.needs_token)
    return hub.Repository.find(source.repo, commit or source.revision)


def read_from_hub(
    role: Role,
    name: str,
    repository: hub.Repository,
    files: dict[str, hub.HubFile],
    paths: Sequence[str],
) -> Part:
    """Return the part made of these files of a repository, after reading their headers."""
    chosen = tuple(
        ModelFile(path=path, size=files[path].size, sha256=_hub_sha256(repository, files, path))
        for path in paths
    )
    locked = LockedModel(
        source=name,
        commit=repository.commit,
        needs_token=repository.needs_token,
        files=chosen,
        shape=cached_shape(repository.name, chosen, [partial(repository.read, p) for p in paths]),
    )
    return _on_hub(role, repository, locked)


def hub_contents(repository: hub.Repository, files: dict[str, hub.HubFile]) -> Contents:
    """Return a repository's GGUF files, with the means to read their headers."""
    return Contents(
        repository.name,
        {path: file.size for path, file in files.items()},
        lambda paths: read_from_hub("main", paths[0], repository, files, paths).locked.shape,
        lambda path: read_header(path, files[path].size, partial(repository.read, path)),
    )


def _folder_contents(folder: Path, name: str, *, below: bool) -> Contents:
    """Return a folder's GGUF files, and with `below` those of the folders in it too."""
    found = [*folder.glob("*"), *folder.glob("*/*.gguf")] if below else folder.glob("*")
    sizes = {
        path.relative_to(folder).as_posix(): path.stat().st_size
        for path in sorted(found)
        if path.suffix.lower() == ".gguf" and os.path.isfile(path)
    }

    def shape(paths: Sequence[str]) -> Shape:
        files = [ModelFile(path=path, size=sizes[path], sha256="") for path in paths]
        return read_shape(files, [partial(_read_file, folder / path) for path in paths])

    return Contents(
        name,
        sizes,
        shape,
        lambda path: read_header(path, sizes[path], partial(_read_file, folder / path)),
    )


def list_auto_choices(name: str, source: HubSource, locked: LockedModel | None) -> Iterator[Part]:
    """Yield what `:auto` may choose, largest first, reading each header only when it is reached."""
    repository = open_repository(source, locked)
    files = repository.files()
    for paths in hub_contents(repository, files).largest_first():
        yield read_from_hub("main", name, repository, files, paths)


def _on_hub(role: Role, repository: hub.Repository, locked: LockedModel) -> Part:
    urls = tuple(repository.url(file.path) for file in locked.files)
    return Part(role=role, locked=locked, origin="hub", locations=urls)


def _hub_sha256(repository: hub.Repository, files: dict[str, hub.HubFile], path: str) -> str:
    file = files[path]
    if not file.sha256 and file.size > _MAX_UNHASHED_BYTES:
        raise BadInput(
            f"The listing of {repository.name} gives no SHA-256 for {path}, which is over "
            f"{_MAX_UNHASHED_BYTES >> 20} MiB. Check HF_ENDPOINT, or give its URL with sha256."
        )
    return file.sha256 or hashlib.sha256(repository.read(path, 0, file.size)).hexdigest()


def _unconverted(
    role: Role, lock: _Lock, target: Path, shape: Shape, locked: LockedModel | None
) -> Part:
    """Return the part that a conversion will make, for a plan that must not run it."""
    file = ModelFile(path=target.name, size=shape.tensor_bytes, sha256="")
    locked = locked or lock(files=(file,), shape=shape, converted=True)
    return Part(role=role, locked=locked, origin="file", locations=(str(target),))


def _read_file(path: Path, offset: int, length: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(length)
