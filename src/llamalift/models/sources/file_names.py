"""What the names of GGUF files say: parts, quantisations, and the files that a tag names."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from pathlib import PurePosixPath

from llamalift.errors import BadInput, suggest

DEFAULT_QUANTISATION = "Q4_K_M"
MAX_PARTS = 10_000
_DEFAULT_ORDER = (DEFAULT_QUANTISATION, "Q8_0")
# Finding a file's own tag compares it with every other file.
_MOST_COMPARED = 200
_TAG = re.compile(r"[\w.-]+")
# Below these a model loses much, and above them it gains little.
_AUTOMATIC = re.compile(r"(UD-)?(Q4_K_(M|L|XL)|Q[56]_.*|Q8_0)")
_PROJECTOR_ORDER = ("F16", "BF16", "Q8_0", "F32")
_SHARD = re.compile(r"-(\d{5})-of-(\d{5})(\.gguf)$", re.IGNORECASE)
_QUANTISATION = re.compile(
    r"(?i)(?<![a-z0-9])((?:UD-)?(?:[IT]?Q\d(?:_[A-Z0-9]{1,3})*|B?F(?:P)?(?:16|32)|"
    r"FP?8(?:_E\dM\d)?|[MN][XV]FP4(?:_MOE)?))(?![a-z0-9])"
)


def shard_names(path: str) -> list[str]:
    """Return all parts of the split file that `path` is a part of, in order; else just `path`."""
    match = _SHARD.search(path)
    if not match or int(match[2]) < 1:
        return [path]
    stem, count = path[: match.start()], match[2]
    if int(count) > MAX_PARTS:
        raise BadInput(
            f"{PurePosixPath(path).name} is one of {int(count):,} parts, and a model may have "
            f"{MAX_PARTS:,}. Merge them with llama-gguf-split."
        )
    return [f"{stem}-{n:05}-of-{count}{match[3]}" for n in range(1, int(count) + 1)]


def _first_shard(path: str) -> str:
    match = _SHARD.search(path)
    if not match or int(match[2]) < 1:
        return path
    return f"{path[: match.start()]}-00001-of-{match[2]}{match[3]}"


def first_files(paths: Collection[str]) -> list[str]:
    """Return each GGUF file, or the first part of a split one, in the listing's order."""
    firsts = (_first_shard(path) for path in paths if path.lower().endswith(".gguf"))
    return list(dict.fromkeys(firsts))


def is_projector(path: str) -> bool:
    """Return whether a file's name says that it is a vision projector."""
    return "mmproj" in PurePosixPath(path).name.lower()


def matching(firsts: Sequence[str], tag: str) -> list[str]:
    """Return the files that a tag names, best first.

    As for `llama-server -hf`, a tag is any whole words of the path, in any case, and the first in
    the listing wins. But a file of exactly that quantisation goes before one that only holds the
    word, so Q4_K_M is not UD-Q4_K_M where there are both.
    """
    wanted = tag.upper()
    words = re.compile(rf"(^|[-./]){re.escape(tag)}[-./]", re.IGNORECASE)
    exact = [path for path in firsts if quantisation(path) == wanted]
    dynamic = [path for path in firsts if quantisation(path) == f"UD-{wanted}"]
    found = dict.fromkeys([*exact, *dynamic, *filter(words.search, firsts)])
    # Some repositories hold one model twice, whole and split.
    return [path for path in found if without_part(path) == path or without_part(path) not in found]


def in_default_order(firsts: Sequence[str]) -> list[str]:
    """Return all files in the order in which llama.cpp tries them when no tag is given."""
    preferred = [path for tag in _DEFAULT_ORDER for path in matching(firsts, tag)]
    return list(dict.fromkeys([*preferred, *firsts]))


def tags_of(firsts: Sequence[str]) -> dict[str, str]:
    """Return for each file the shortest tag that picks it, or else its path."""

    def tag_of(path: str) -> str:
        words = PurePosixPath(without_part(path)).stem.split("-")
        endings = ["-".join(words[start:]) for start in reversed(range(len(words)))]
        own = quantisation(path)
        if own and counts[own] == 1:
            return own
        tags = (tag for tag in endings if (own or "") in tag.upper() and _TAG.fullmatch(tag))
        return next((tag for tag in tags if matching(firsts, tag)[:1] == [path]), path)

    counts = Counter(map(quantisation, firsts))
    if len(firsts) > _MOST_COMPARED:
        return {path: quantisation(path) or path for path in firsts}
    return {path: tag_of(path) for path in firsts}


def no_such_tag(where: str, firsts: Sequence[str], tag: str) -> BadInput:
    """Return the error for a tag that names none of these files."""
    choices = sorted(set(tags_of(firsts).values()))
    near = get_close_matches(tag.upper(), choices, n=1, cutoff=0.8)
    return BadInput(
        f"{where} has no {tag.upper()} file. It has: {', '.join(choices)}.",
        remedy=f"Did you mean {near[0]}?" if near else "",
    )


def pick_projector(where: str, paths: Collection[str], tag: str | None, path: str | None) -> str:
    """Return the vision projector that a source means: F16 first, unless it names another."""
    if path and path.lower().endswith(".gguf"):
        return named_file(where, paths, path)[0]
    within = [each for each in sorted(first_files(paths)) if each.startswith(path or "")]
    found = [each for each in within if is_projector(each)]
    found = found or [each for each in within if "mmproj" in each.lower()]
    if not found:
        remedy = "Name one in vision, or remove the key."
        if any(each.endswith(".safetensors") for each in paths):
            remedy = (
                "llamalift converts only the language model of safetensors. Name the base model's "
                "mmproj file in vision, or one from llama.cpp's `convert_hf_to_gguf.py --mmproj`."
            )
        raise BadInput(f"{where} holds no vision projector (mmproj).", remedy=remedy)
    if not tag or tag.upper() == "LATEST":
        if len(found) == 1:
            return found[0]
        present = {quantisation(each) for each in found}
        tag = next((each for each in _PROJECTOR_ORDER if each in present), "F16")
    if not (matches := matching(found, tag)):
        raise no_such_tag(where, found, tag)
    # They may belong to different models, and a wrong one shows only when the server loads.
    alike = [each for each in matches if quantisation(each) == quantisation(matches[0])]
    if len(alike) > 1:
        raise BadInput(f"{where} has several {tag} files: {', '.join(alike)}. Name one in source.")
    return matches[0]


def named_file(where: str, paths: Collection[str], path: str) -> list[str]:
    """Return the parts of a file that a source names outright."""
    if path not in paths:
        raise BadInput(f"{where} has no file {path}. {suggest(path, first_files(paths))}")
    return all_shards(where, paths, path)


def suits_auto(path: str) -> bool:
    """Return whether `:auto` chooses among files of this one's quantisation."""
    return bool(_AUTOMATIC.fullmatch(quantisation(path) or ""))


def all_shards(where: str, paths: Collection[str], first: str) -> list[str]:
    """Return all parts of a file, in order. It is an error if one is missing."""
    shards = shard_names(first)
    present = set(paths) if isinstance(paths, list) else paths
    if missing := [shard for shard in shards if shard not in present]:
        raise BadInput(f"{where} lacks {missing[0]}, a part of a split model. Choose another file.")
    return shards


def without_part(path: str) -> str:
    """Return the name that a split file would have if it were whole."""
    return _SHARD.sub(r"\3", path)


def quantisation(path: str) -> str | None:
    """Return the last quantisation that a path names, in capitals."""
    found = _QUANTISATION.findall(_SHARD.sub("", path))
    return found[-1].upper() if found else None


def bits(path: str) -> int:
    """Return the bits for a weight that a file's quantisation names, or 0 if it names none."""
    digits = re.search(r"\d+", quantisation(path) or "")
    return int(digits[0]) if digits else 0
