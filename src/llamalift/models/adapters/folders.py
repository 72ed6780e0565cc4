"""A folder on this computer or in a repository, which holds an adapter or its base's config."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from llamalift.errors import BadInput
from llamalift.models.finder import open_repository
from llamalift.models.sources.checkpoint import Checkpoint
from llamalift.models.sources.checksums import lock_files
from llamalift.models.sources.hub import HubFile, Repository
from llamalift.spec.source import HubSource, PathSource, parse_source
from llamalift.values.lock import LockedFile, LockedModel, ModelFile
from llamalift.values.progress import Report

# People name one of a folder's files as often as the folder.
_FILE_SUFFIXES = (".json", ".safetensors", ".bin")


@dataclass(frozen=True)
class SourceFolder:
    """Reads and locks the files of one folder, by their names within it."""

    checkpoint: Checkpoint
    path: str
    """On this computer, or within the repository."""
    repository: Repository | None = None
    listing: Mapping[str, HubFile] = field(default_factory=dict)

    @property
    def commit(self) -> str | None:
        """The repository's, if it lies in one."""
        return self.repository.commit if self.repository else None

    @property
    def needs_token(self) -> bool:
        """Whether the Hub gives its files only for a token."""
        return bool(self.repository and self.repository.needs_token)

    def lock(self, names: Sequence[str], report: Report) -> tuple[ModelFile, ...]:
        """Return these files with their checksums."""
        paths = [os.path.join(self.path, name) for name in names]
        if self.repository:
            return self.repository.lock_files(self.listing, paths)
        by_name = dict(zip(names, map(Path, paths), strict=True))
        return lock_files(by_name, None, report, is_preview=False)


def open_folder(
    text: str, root: Path, locked: LockedModel | LockedFile | None = None
) -> SourceFolder:
    """Return the folder or repository that a source names, at the locked commit if there is one."""
    source = parse_source(text)
    if isinstance(source, PathSource):
        folder = local_path(source, root)
        return SourceFolder(Checkpoint.in_folder(folder), str(folder))
    if not isinstance(source, HubSource):
        raise BadInput(f"{text} is neither a folder nor a repository.")
    repository = open_repository(source, locked)
    listing = repository.files()
    within = _without_file(source.path or "")
    prefix = f"{within}/" if within else ""
    checkpoint = Checkpoint(
        f"{source.repo}/{within}".rstrip("/"),
        {p.removeprefix(prefix): file.size for p, file in listing.items() if p.startswith(prefix)},
        lambda name, offset, length: repository.read(prefix + name, offset, length),
    )
    return SourceFolder(checkpoint, within, repository, listing)


def local_path(source: PathSource, root: Path) -> Path:
    """Return the folder that a path names, or in which the file that it names lies."""
    path = root / os.path.expanduser(source.path)
    return path if path.is_dir() else root / os.path.expanduser(_without_file(source.path))


def _without_file(path: str) -> str:
    return os.path.dirname(path) if path.endswith(_FILE_SUFFIXES) else path
