"""From a source to its files, their checksums and their shape."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from llamalift.errors import BadInput
from llamalift.models.convert.checkpoints import (
    CheckpointFinder,
    require_no_peft,
    require_no_pickles,
)
from llamalift.models.convert.recipes import plan_quantising
from llamalift.models.convert.script_choice import ScriptChoice
from llamalift.models.gguf.adapters import no_model_but_adapter
from llamalift.models.gguf.header import read_header
from llamalift.models.gguf.shapes import cached_shape, read_shape
from llamalift.models.sources import cluster, hub, s3, url
from llamalift.models.sources.checkpoint import Checkpoint
from llamalift.models.sources.checksums import read_file
from llamalift.models.sources.cluster import ClusterFiles
from llamalift.models.sources.contents import Contents, Head
from llamalift.models.sources.file_names import named_file, pick_projector
from llamalift.models.sources.hub import on_hub
from llamalift.models.sources.local import nothing_at, read_local, require_no_models_below
from llamalift.plan.part import Part, Role
from llamalift.spec.fields import BadKey
from llamalift.spec.quantize import TYPES
from llamalift.spec.source import (
    ClusterSource,
    HubSource,
    ListedSource,
    PathSource,
    S3Source,
    Source,
    parse_source,
    without_secrets,
)
from llamalift.values.lock import LockedFile, LockedModel, ModelFile
from llamalift.values.progress import Report
from llamalift.values.shape import Shape, head_kind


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
    scripts: ScriptChoice = field(default_factory=ScriptChoice)
    is_remote: bool = False
    """The machine is another computer, which could convert what it downloads itself."""
    stay_small: frozenset[str] = frozenset()
    """The sources that llama.cpp's script must not take over, since it writes in their sampling."""

    def find(
        self,
        role: Role,
        text: str,
        sha256: tuple[str, ...] = (),
        locked: LockedModel | None = None,
        commit: str | None = None,
        *,
        quantize: str | None = None,
    ) -> Part:
        """Return the part that a source's text names, with its checksums, shape and recipe.

        What is locked is taken as it stands, with no request to the Hub.
        """
        name = without_secrets(text)
        source = parse_source(text)
        if locked and (locked.source != name or commit not in (None, locked.commit)):
            locked = None
        if locked and not self._has_recipe_for(locked, source, quantize):
            # Another recipe is made of the same files.
            commit, locked = locked.commit, None
        hashing = self.report if self.convert else None
        if isinstance(source, HubSource):
            part = self._from_hub(role, name, source, locked, commit, quantize)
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
            part = self._from_path(role, name, source, locked, quantize)
        else:
            part = url.find(role, name, source.url, sha256, locked)
        if role != "lora" and part.locked.shape.adapter:
            raise no_model_but_adapter(name, part.locked.shape.trained_on)
        if role == "main" and head_kind(part.locked.shape):
            raise BadInput(
                f"{name} is a draft head, not a model. Name the model's own file, and give the "
                "head as its draft."
            )
        if quantize and not part.locked.recipe:
            part = plan_quantising(part, quantize)
        found = tuple(file.sha256 for file in _weights_of(part.locked))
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

    @property
    def _checkpoints(self) -> CheckpointFinder:
        return CheckpointFinder(
            is_preview=not self.convert,
            is_remote=self.is_remote,
            stall=self.stall,
            report=self.report,
            scripts=self.scripts,
            stay_small=self.stay_small,
        )

    def _has_recipe_for(self, locked: LockedModel, source: Source, quantize: str | None) -> bool:
        """Return whether a lock's entry is made as the stack asks, or like it not made at all."""
        if not (recipe := locked.recipe):
            return quantize is None
        if recipe.scripts and isinstance(source, HubSource):
            quantize = quantize or source.tag
        return recipe.quantize == quantize and self.scripts.allows(recipe.scripts)

    def _from_hub(
        self,
        role: Role,
        name: str,
        source: HubSource,
        locked: LockedModel | None,
        commit: str | None,
        quantize: str | None,
    ) -> Part:
        repository = open_repository(source, locked, commit)
        # An earlier version may have locked a head as the model. The commit still stands.
        if locked and role == "main" and head_kind(locked.shape):
            locked = None
        if locked and locked.commit and (locked.recipe or not locked.converted):
            return on_hub(role, repository, locked)
        if locked and (part := self._checkpoints.find_converted(role, repository, locked)):
            return part
        files = repository.files()
        contents = hub_contents(repository, files)
        checkpoint = Checkpoint.on_hub(repository, files)
        is_made = quantize and not (source.tag or source.path)
        if role == "vision":
            paths = [pick_projector(source.repo, files, source.tag, source.path)]
        elif checkpoint.has_weights and (is_made or not contents.has_one_for(role)):
            quantize = _quantize_by_tag(source, quantize)
            return self._checkpoints.on_hub(role, name, repository, files, locked, quantize)
        else:
            require_no_pickles(checkpoint)
            if not contents.has_one_for(role):
                require_no_peft(checkpoint, source.path)
            tag = None if source.automatic else source.tag
            paths = contents.pick(role, tag, source.path)
        return read_from_hub(role, name, repository, files, paths)

    def _from_path(
        self,
        role: Role,
        name: str,
        source: PathSource,
        locked: LockedModel | None,
        quantize: str | None,
    ) -> Part:
        try:
            path = self.base / Path(source.path).expanduser()
        except RuntimeError:
            raise BadInput(f"{source.path} starts at no known home. Write ~/ for yours.") from None
        read = partial(read_local, role, name, locked, self.report, is_preview=not self.convert)
        if not path.exists():
            raise nothing_at(path, role)
        if path.suffix == ".safetensors" and path.is_file():
            raise BadInput(
                f"{name} is only a model's weights.", remedy="Name the folder it lies in."
            )
        if not path.is_dir() and path.suffix.lower() != ".gguf":
            return read([path])
        folder, file = (path, None) if path.is_dir() else (path.parent, path.name)
        names = [each.name for each in folder.iterdir()]
        if role == "vision":
            return read([folder / pick_projector(str(folder), names, None, file)])
        if file:
            return read([folder / each for each in named_file(str(folder), names, file)])
        contents = _folder_contents(folder, str(folder), below=False)
        checkpoint = Checkpoint.in_folder(folder)
        if checkpoint.has_weights and (quantize or not contents.has_one_for(role)):
            return self._checkpoints.in_folder(role, name, folder, checkpoint, locked, quantize)
        require_no_pickles(checkpoint)
        if not contents.has_one_for(role):
            require_no_peft(checkpoint)
        if not contents.firsts:
            require_no_models_below(folder)
        return read([folder / each for each in contents.pick_unambiguous(role)])


def open_repository(
    source: HubSource, locked: LockedModel | LockedFile | None = None, commit: str | None = None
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
    chosen = repository.lock_files(files, paths)
    locked = LockedModel(
        source=name,
        commit=repository.commit,
        needs_token=repository.needs_token,
        files=chosen,
        shape=cached_shape(repository.name, chosen, [partial(repository.read, p) for p in paths]),
    )
    return on_hub(role, repository, locked)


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
        return read_shape(files, [partial(read_file, folder / path) for path in paths])

    return Contents(
        name,
        sizes,
        shape,
        lambda path: read_header(path, sizes[path], partial(read_file, folder / path)),
    )


def list_auto_choices(name: str, source: HubSource, locked: LockedModel | None) -> Iterator[Part]:
    """Yield what `:auto` may choose, largest first, reading each header only when it is reached."""
    repository = open_repository(source, locked)
    files = repository.files()
    contents = hub_contents(repository, files)
    if not contents.firsts and Checkpoint.on_hub(repository, files).has_weights:
        raise _holds_no_gguf(source)
    for paths in contents.largest_first():
        yield read_from_hub("main", name, repository, files, paths)


def _quantize_by_tag(source: HubSource, quantize: str | None) -> str | None:
    """Return what a repository of safetensors is quantised to. REPO:Q4_K_M says it as well."""
    if source.path or (source.tag and source.tag not in TYPES):
        raise _holds_no_gguf(source)
    if source.tag and quantize not in (None, source.tag):
        raise BadKey("models.quantize", f"the source asks for {source.tag} already. Keep one.")
    return source.tag or quantize


def _holds_no_gguf(source: HubSource) -> BadInput:
    return BadInput(
        f"{source.repo} holds safetensors and no GGUF file.",
        remedy="Write the repository's name alone to have it converted, with a type such as "
        "Q4_K_M under quantize if you like.",
    )


def _weights_of(locked: LockedModel) -> list[ModelFile]:
    """Return the files that the key sha256 names. Of safetensors, those are the weights."""
    if locked.scripts:
        return [file for file in locked.files if file.path.endswith(".safetensors")]
    return list(locked.files)
