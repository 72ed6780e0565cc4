"""Which of a repository's or folder's files a source means."""

import re
from collections.abc import Collection
from pathlib import PurePosixPath

from llamalift.errors import BadInput, suggest

DEFAULT_QUANTISATION = "Q4_K_M"
_SHARD = re.compile(r"-(\d{5})-of-(\d{5})(\.gguf)$", re.IGNORECASE)
_QUANTISATION = re.compile(
    r"(?i)(?<![a-z0-9])((?:UD-)?(?:[IT]?Q\d(?:_[A-Z0-9]{1,3})*|B?F(?:P)?(?:16|32)|[MN][XV]FP4(?:_MOE)?))"
    r"(?![a-z0-9])"
)


def shard_names(path: str) -> list[str]:
    """All parts of the split file that `path` is a part of, in order; else just `path`."""
    match = _SHARD.search(path)
    if not match or int(match[2]) < 1:
        return [path]
    stem, count = path[: match.start()], match[2]
    return [f"{stem}-{n:05}-of-{count}{match[3]}" for n in range(1, int(count) + 1)]


def models_among(paths: Collection[str]) -> list[str]:
    """The first file of each model, less vision projectors and importance matrices."""
    return sorted(
        {
            shard_names(path)[0]
            for path in paths
            if path.lower().endswith(".gguf")
            and not re.search(r"(?i)mmproj|(^|[._-])imatrix\.gguf$", PurePosixPath(path).name)
        }
    )


def pick(where: str, paths: Collection[str], tag: str | None, path: str | None) -> list[str]:
    """One model's files, in order."""
    if path and path.lower().endswith(".gguf"):
        if path not in paths:
            raise BadInput(f"{where} has no file {path}. {suggest(path, models_among(paths))}")
        first = path
    else:
        within = [each for each in paths if not path or each.startswith(f"{path}/")]
        first = _by_tag(f"{where}/{path}" if path else where, models_among(within), tag)
    shards = shard_names(first)
    if missing := [shard for shard in shards if shard not in paths]:
        raise BadInput(f"{where} lacks {missing[0]}, a part of a split model. Choose another file.")
    return shards


def _by_tag(where: str, models: list[str], tag: str | None) -> str:
    if not models:
        raise BadInput(f"{where} holds no GGUF model. Check the source.")
    if tag is None and len(models) == 1:
        return models[0]
    wanted = (tag or DEFAULT_QUANTISATION).upper()
    tags = {model: _quantisation(model) for model in models}
    # Exact, since F16 must not pick BF16, nor Q6_K pick Q6_K_L.
    matches = [model for model in models if tags[model] == wanted] or [
        model for model in models if tags[model] == f"UD-{wanted}"
    ]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise BadInput(
            f"{where} has several {wanted} files: {', '.join(matches)}. Name one in source."
        )
    choices = sorted({tags[model] or model for model in models})
    raise BadInput(f"{where} has no {wanted} file. It has: {', '.join(choices)}.")


def _quantisation(path: str) -> str | None:
    found = _QUANTISATION.findall(_SHARD.sub("", path))
    return found[-1].upper() if found else None
