"""The small converter's sources: a plain Llama, converted once into the user's cache.

It needs no PyTorch, so a first run starts at once. Any other model gets a recipe.
"""

import re
import shutil
from collections.abc import Collection
from pathlib import Path

from llamalift.debug import log_swallowed
from llamalift.errors import BadInput
from llamalift.files import fingerprint, locked, write_whole
from llamalift.folders import cache_folder
from llamalift.models.convert.llama_config import USE_THE_SCRIPT, read_config
from llamalift.models.sources.checkpoint import Checkpoint
from llamalift.models.sources.hub import HubFile, Repository
from llamalift.onhost.download.checked_file import CheckedFile
from llamalift.onhost.download.downloader import download_file
from llamalift.onhost.download.http import WebFile
from llamalift.values.progress import Progress, Report

# Raise it whenever the converter's output changes.
_FORMAT = 1
_SMALL_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
_MAX_SMALL_BYTES = 128 << 20


def weights_among(paths: Collection[str]) -> list[str]:
    """Return the paths that hold a model's weights as safetensors, in order."""
    return sorted(p for p in paths if re.fullmatch(r"model(-\d+-of-\d+)?\.safetensors", p))


def converted_path(name: str, identity: object) -> Path:
    """Return where in the cache a model is converted to. `identity` changes with its files."""
    stem = re.sub(r"[^\w.-]+", "-", Path(name).name)
    return cache_folder() / "converted" / fingerprint([_FORMAT, identity]) / f"{stem}-F16.gguf"


def can_convert(checkpoint: Checkpoint, *, is_locked: bool) -> bool:
    """Return whether the small converter takes a model.

    The tokenizer of one that it has converted before, and that `is_locked` so, is not read again.
    """
    config = checkpoint.config
    try:
        read_config(checkpoint.name, config)
        if not is_locked:
            from llamalift.models.convert.vocabulary import require_known_tokenizer

            require_known_tokenizer(checkpoint.name, checkpoint.read_json("tokenizer.json") or {})
    except BadInput as error:
        log_swallowed(error)
        return False
    is_small = all(checkpoint.sizes.get(name, 0) <= _MAX_SMALL_BYTES for name in _SMALL_FILES)
    return is_small and bool(weights_among(checkpoint.sizes))


def folder_identity(folder: Path) -> object:
    """Return a value that changes whenever one of the model's files does."""
    names = [*weights_among([path.name for path in folder.iterdir()]), *_SMALL_FILES]
    found = [folder / name for name in names if (folder / name).exists()]
    return [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in found]


def convert_folder(folder: Path, target: Path, report: Report) -> None:
    """Convert a folder's model to `target`, unless that is done already."""
    with locked(target.with_name("lock")):
        if not target.exists():
            _convert(str(folder), folder, target, report)


def convert_repository(
    repository: Repository, files: dict[str, HubFile], target: Path, stall: float, report: Report
) -> None:
    """Download a repository's model and convert it to `target`, unless that is done already."""
    folder = target.with_name("safetensors")
    with locked(target.with_name("lock")):
        if target.exists():
            return
        for name in set(_SMALL_FILES) & set(files):
            write_whole(folder / name, _read_small(repository, files, name))
        for name in weights_among(files):
            file = files[name]
            if file.sha256 is None:
                write_whole(folder / name, _read_small(repository, files, name))
                continue

            def tell(done: int, name: str = name, total: int = file.size) -> None:
                report(Progress(name, done, total))

            checked = CheckedFile(folder / name, file.size, file.sha256)
            source = WebFile(repository.url(name), checked.path.name, stall, repository.token())
            download_file(source, checked, tell)
        _convert(repository.name, folder, target, report)
        shutil.rmtree(folder)


def _convert(name: str, folder: Path, target: Path, report: Report) -> None:
    from llamalift.models.convert.llama import convert

    weights = weights_among([path.name for path in folder.iterdir()])
    convert(name, [folder / each for each in weights], target, report)


def _read_small(repository: Repository, files: dict[str, HubFile], name: str) -> bytes:
    if files[name].size > _MAX_SMALL_BYTES:
        raise BadInput(f"{name} in {repository.name} is over 128 MiB. {USE_THE_SCRIPT}")
    return repository.read(name, 0, files[name].size)
