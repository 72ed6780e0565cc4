"""The words of `draft`, and the flags for speculation that stand for its keys."""

import re
from collections.abc import Sequence
from typing import Any, Literal

from llamalift.errors import suggest
from llamalift.spec.fields import words as listed_words

DraftType = Literal["auto", "model", "mtp", "eagle3", "dflash", "ngram"]

DEFAULT_NGRAM = "ngram-mod"
NGRAM_TYPES = (DEFAULT_NGRAM, "ngram-simple", "ngram-map-k", "ngram-map-k4v", "ngram-cache")
# llama.cpp's names, less their `draft-`. Its draft-dflash runs each head of that family.
_TYPES = {
    "simple": "model",
    "mtp": "mtp",
    "eagle3": "eagle3",
    **dict.fromkeys(("dflash", "dflash2", "dspark", "lilicorr"), "dflash"),
}
_LAYER_FLAGS = ("-ngld", "--gpu-layers-draft", "--n-gpu-layers-draft", "--spec-draft-ngl")
_ALL_LAYERS = re.compile(r"all|auto|-[12]|99|[1-9]\d{2,}")


def canonical_type(name: Any) -> Any:
    """Return `mtp` for `draft-mtp` or `MTP`, and so on. Anything else is left as it is."""
    if not isinstance(name, str):
        return name
    word = name.strip().lower()
    return _TYPES.get(word.removeprefix("draft-"), word)


def as_keys(value: Any) -> Any:
    """Return the keys that a draft stands for whose source is words, such as `mtp+ngram`."""
    keys = {"source": value} if isinstance(value, str) else value
    if not (isinstance(keys, dict) and isinstance(source := keys.get("source"), str)):
        return keys
    names = set(map(canonical_type, listed_words(source.replace("+", " "))))
    ngrams = names & {"ngram", "ngrams", "n-gram", "n-grams", DEFAULT_NGRAM}
    heads = names - ngrams
    if len(heads) > 1 and heads <= set(_TYPES.values()):
        raise ValueError(f"a model has one draft. Keep one of {source}, with ngram if you like.")
    if len(heads) > 1 or not names:
        return keys
    implied: dict[str, Any]
    if not heads:
        implied = {"type": "ngram"}
    elif heads <= {"mtp", "eagle3", "dflash"}:
        implied = {"type": heads.pop()}
    elif heads <= {"auto", "true", "yes", "on"}:
        implied = {}
    elif re.fullmatch(r"[\w-]+", source.strip()):
        choices = suggest(source.strip().lower(), ["auto", "mtp", "eagle3", "dflash", "ngram"])
        raise ValueError(f"{source} is neither a source nor a kind of draft. {choices}")
    else:
        return keys
    if ngrams and ngrams != names:
        implied["ngram"] = True
    return {**implied, **keys, "source": "auto"}


def lift(words: Sequence[str], *, has_draft: bool) -> tuple[dict[str, Any], list[str]]:
    """Return the keys of `draft` that flags stand for, and the other words.

    N-grams need no file and no memory on a GPU, so their flags stay among the words.
    """
    keys: dict[str, Any] = {}
    types = _spec_types(words)
    asked = {_draft_type(name) for name in types if not name.startswith("ngram")}
    if len(asked) > 1:
        raise ValueError(
            f"--spec-type asks for {' and '.join(sorted(asked))}, and a model has one draft. "
            "Keep one, with any n-gram types."
        )
    if asked:
        keys["type"] = asked.pop()
    drafts = has_draft or bool(keys)
    others = []
    rest = iter(words)
    for word in rest:
        flag = word.replace("_", "-")
        if flag == "--spec-type":
            if kept := [name for name in next(rest, "").split(",") if name.startswith("ngram")]:
                others += [word, ",".join(kept)]
        elif flag == "--spec-draft-n-max" and drafts:
            keys["tokens"] = _tokens(next(rest, ""))
        elif flag == "--spec-draft-n-max" and not types:
            raise ValueError("--spec-draft-n-max limits a draft, and there is none. Set draft.")
        elif flag in _LAYER_FLAGS:
            # All of them is what llamalift asks for anyway. Any other number is refused later.
            value = next(rest, "")
            if not _ALL_LAYERS.fullmatch(value):
                others += [word, value]
        else:
            others.append(word)
    return keys, others


def ngram_types(words: Sequence[str]) -> list[str]:
    """Return the kinds of n-gram drafting that the flags turn on."""
    types = _spec_types(words)
    if "--spec-default" in words:
        types.append(DEFAULT_NGRAM)
    return [name for name in dict.fromkeys(types) if name.startswith("ngram")]


def values_of(flag: str, words: Sequence[str]) -> list[str]:
    """Return the word after each use of a flag. It is empty for a flag that comes last."""
    pairs = zip(words, [*words[1:], ""], strict=False)
    return [value for word, value in pairs if word.replace("_", "-") == flag]


def _spec_types(words: Sequence[str]) -> list[str]:
    """Return each name that any --spec-type lists."""
    return [name for value in values_of("--spec-type", words) for name in value.split(",")]


def _draft_type(name: str) -> str:
    if name == "none":
        raise ValueError("--spec-type none is the default. Remove the flag.")
    if kind := _TYPES.get(name.removeprefix("draft-")):
        return kind
    known = [*(f"draft-{each}" for each in _TYPES), *NGRAM_TYPES]
    raise ValueError(f"--spec-type takes no {name or 'empty value'}. {suggest(name, known)}")


def _tokens(value: str) -> int:
    if not (re.fullmatch(r"[0-9]{1,3}", value) and 1 <= int(value) <= 256):
        raise ValueError(f"--spec-draft-n-max takes 1 to 256 tokens, not {value or 'nothing'}.")
    return int(value)
