"""Every model of a repository, for the table of `fit`."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from llamalift.errors import BadInput
from llamalift.models.finder import hub_contents, open_repository, read_from_hub
from llamalift.models.sources.file_names import shard_names, tags_of
from llamalift.plan.part import Part
from llamalift.spec.source import HubSource

_AT_ONCE = 4


def list_quantisations(source: HubSource) -> tuple[dict[str, Part], list[str]]:
    """Return the models by their tags, smallest first; and why any other GGUF file was left out."""
    repository = open_repository(source)
    files = repository.files()
    contents = hub_contents(repository, files)
    firsts = [first for first in contents.firsts if set(shard_names(first)) <= set(files)]
    if firsts:
        # Without access, this says so once and not for each file.
        repository.read(firsts[0], 0, 1)

    def read(first: str) -> Part | str | None:
        if not contents.is_model(first):
            return None
        try:
            name = f"{source.repo}/{first}"
            return read_from_hub("main", name, repository, files, shard_names(first))
        except BadInput as error:
            return str(error)

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        found = list(pool.map(read, firsts))
    parts = {path: part for path, part in zip(firsts, found, strict=True) if isinstance(part, Part)}
    tags = tags_of(list(parts))
    counts = Counter(tags.values())
    models = [(tags[path] if counts[tags[path]] == 1 else path, parts[path]) for path in parts]
    problems = [each for each in found if isinstance(each, str)]
    return dict(sorted(models, key=lambda pair: pair[1].size)), problems
