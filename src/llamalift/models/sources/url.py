"""A model at an HTTP address."""

from functools import partial
from pathlib import PurePosixPath
from urllib.parse import unquote, urlsplit

from llamalift.errors import BadInput
from llamalift.models.gguf.shapes import cached_shape
from llamalift.models.sources import web
from llamalift.models.sources.file_names import shard_names
from llamalift.plan.part import Part, Role
from llamalift.values.lock import LockedModel, ModelFile


def find(
    role: Role, name: str, url: str, checksums: tuple[str, ...], locked: LockedModel | None
) -> Part:
    """Return the part at an address. `name` is that address without its secrets."""
    address = urlsplit(url)
    urls = tuple(address._replace(path=path).geturl() for path in shard_names(address.path))
    checksums = checksums or ("",) * len(urls)
    if len(urls) != len(checksums):
        raise BadInput(
            f"{name} has {len(urls)} part(s). Give sha256 one checksum for each, in order."
        )
    if not (locked and tuple(file.sha256 for file in locked.files) == checksums):
        files = tuple(
            ModelFile(path=_file_name(each), size=web.size_of(each), sha256=checksum)
            for each, checksum in zip(urls, checksums, strict=True)
        )
        shape = cached_shape(name, files, [partial(web.read_url, each) for each in urls])
        locked = LockedModel(source=name, files=files, shape=shape)
    return Part(role=role, locked=locked, origin="url", locations=urls)


def _file_name(url: str) -> str:
    name = PurePosixPath(unquote(urlsplit(url).path)).name
    return name if name.strip(".") and name.isprintable() else "model.gguf"
