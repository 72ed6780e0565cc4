"""Every model of a repository, for the table of `fit`."""

from concurrent.futures import ThreadPoolExecutor

from llamalift.errors import BadInput
from llamalift.models.finder import open_repository, read_from_hub
from llamalift.models.pick import models_among, quantisation, shard_names
from llamalift.models.shapes import PROJECTOR
from llamalift.plan.part import Part
from llamalift.spec.source import HubSource

_AT_ONCE = 4


def survey(source: HubSource) -> tuple[dict[str, Part], list[str]]:
    """The models by quantisation, smallest first; and why any other GGUF file was left out."""
    repository = open_repository(source)
    files = repository.files()
    firsts = [first for first in models_among(files) if set(shard_names(first)) <= set(files)]
    tags = [quantisation(first) for first in firsts]
    if firsts:
        # Without access, this says so once and not for each file.
        repository.read(firsts[0], 0, 1)

    def read(first: str) -> Part | str:
        try:
            name = f"{source.repo}/{first}"
            return read_from_hub("main", name, repository, files, shard_names(first))
        except BadInput as error:
            return str(error)

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        found = list(pool.map(read, firsts))
    models = [
        (tag if tag and tags.count(tag) == 1 else first, part)
        for first, tag, part in zip(firsts, tags, found, strict=True)
        if isinstance(part, Part) and part.locked.shape.architecture != PROJECTOR
    ]
    problems = [each for each in found if isinstance(each, str)]
    return dict(sorted(models, key=lambda pair: pair[1].size)), problems
