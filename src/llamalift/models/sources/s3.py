"""A model in an S3 bucket."""

import hashlib
from pathlib import PurePosixPath

from llamalift.errors import BadInput
from llamalift.files import fingerprint
from llamalift.models.gguf.shapes import cached_shape
from llamalift.models.sources.file_names import shard_names
from llamalift.plan.part import Part, Role
from llamalift.storage.bucket import Item, Stored
from llamalift.values.lock import LockedModel, ModelFile
from llamalift.values.progress import Progress, Report

_READ_BYTES = 16 << 20


def find(
    role: Role,
    url: str,
    checksums: tuple[str, ...],
    locked: LockedModel | None,
    report: Report | None,
) -> Part:
    """Return the part at an s3:// address.

    With a `report`, a file of which no SHA-256 is known is read once to get it.
    """
    urls = tuple(shard_names(url))
    if not (locked and checksums in ((), tuple(file.sha256 for file in locked.files))):
        if checksums and len(checksums) != len(urls):
            raise BadInput(f"{url} has {len(urls)} part(s). Give sha256 one for each, in order.")
        items = [Item(each) for each in urls]
        stored = [_require_stored(item) for item in items]
        known = checksums or tuple(each.sha256 or "" for each in stored)
        files = [
            ModelFile(path=PurePosixPath(item.url).name, size=each.size, sha256=sha256)
            for item, each, sha256 in zip(items, stored, known, strict=True)
        ]
        # The header comes first, so that a wrong file is refused before gigabytes are read.
        shape = cached_shape(url, files, [item.read for item in items])
        hashed = tuple(
            file if file.sha256 or not report else _hashed(item, file, report)
            for item, file in zip(items, files, strict=True)
        )
        locked = LockedModel(source=url, commit=_version(stored), files=hashed, shape=shape)
    return Part(role=role, locked=locked, origin="s3", locations=urls)


def require_unchanged(part: Part) -> None:
    """Refuse a part that has been replaced since it was locked, or cannot be read."""
    items = [Item(url) for url in part.locations]
    if _version([_require_stored(item) for item in items]) != part.locked.commit:
        raise BadInput(
            f"{part.locked.source} has been replaced since it was locked. Put the old file back, "
            "or run `llamalift lock`."
        )
    items[0].read(0, 1)


def _require_stored(item: Item) -> Stored:
    if found := item.stat():
        return found
    raise BadInput(f"There is no {item.url}. Check the source; it has to name a GGUF file.")


def _version(stored: list[Stored]) -> str:
    return fingerprint([each.etag for each in stored])


def _hashed(item: Item, file: ModelFile, report: Report) -> ModelFile:
    digest = hashlib.sha256()
    for offset in range(0, file.size, _READ_BYTES):
        report(Progress(f"hashing {file.path}, which sha256 would spare", offset, file.size))
        digest.update(item.read(offset, _READ_BYTES))
    return file.model_copy(update={"sha256": digest.hexdigest()})
