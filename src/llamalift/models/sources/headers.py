"""Reading the files of a part that has been found, wherever they lie."""

from functools import partial
from pathlib import Path

from llamalift.models.gguf.header import Header, Read, read_header
from llamalift.models.sources import web
from llamalift.models.sources.checksums import read_file
from llamalift.models.sources.cluster import ClusterFiles
from llamalift.models.sources.hub import Repository
from llamalift.plan.part import Part
from llamalift.spec.source import HubSource, parse_source
from llamalift.storage.bucket import Item


def read_headers(part: Part, cluster: ClusterFiles | None = None) -> list[Header]:
    """Return the header of each of a part's GGUF files."""
    return [
        read_header(file.path, file.size, open_file(part, index, cluster))
        for index, file in enumerate(part.locked.files)
    ]


def open_file(part: Part, index: int, cluster: ClusterFiles | None = None) -> Read:
    """Return a reader of one of a part's locked files."""
    locked = part.locked
    location = part.locations[index]
    source = parse_source(locked.source)
    if part.origin == "hub" and isinstance(source, HubSource) and locked.commit:
        repository = Repository(source.repo, locked.commit, needs_token=locked.needs_token)
        return partial(repository.read, locked.files[index].path)
    if part.origin == "url":
        return partial(web.read_url, location)
    if part.origin == "s3":
        return Item(location).read
    if part.origin == "cluster" and cluster:
        return partial(cluster.read, location)
    return partial(read_file, Path(location))
