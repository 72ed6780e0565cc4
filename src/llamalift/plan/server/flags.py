"""Reading arguments as llama-server does, to find those on which it would exit."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import pairwise

from llamalift.spec.arguments import TEXT_FLAGS
from llamalift.spec.flags import refusals
from llamalift.values.catalog.flags import FlagTable, flag_tables

# What does the work of a flag that llama.cpp has removed.
REPLACEMENTS = {
    "--no-mmap": "--load-mode none",
    "--mmap": "--load-mode mmap",
    "--mlock": "--load-mode mmap+mlock",
    "--direct-io": "--load-mode dio",
    "-dio": "--load-mode dio",
    "--no-direct-io": "--load-mode auto",
    "-ndio": "--load-mode auto",
    "--checkpoint-every-n-tokens": "--checkpoint-min-step N",
    "-cpent": "--checkpoint-min-step N",
    "--draft-min": "--spec-draft-n-min N",
    "--draft-n-min": "--spec-draft-n-min N",
    "--spec-ngram-size-n": "--spec-ngram-simple-size-n N",
    "--spec-ngram-size-m": "--spec-ngram-simple-size-m N",
    "--spec-ngram-min-hits": "--spec-ngram-simple-min-hits N",
}
_FLAG = re.compile(r"--?[a-zA-Z][\w.-]*")
# C++'s stoi and stof read as far as they can, so 8k is 8.
_NUMBER_STARTS = {
    "integer": re.compile(r"\s*[+-]?[0-9]"),
    "number": re.compile(r"(?i)\s*[+-]?(\.?[0-9]|inf|nan)"),
}
_WANTED = {
    "integer": "a whole number",
    "number": "a number",
    "json": "JSON, in single quotes so that its double ones stay",
    "text": "a value",
    "two": "two values",
}
# A router reads these from its file of models. They are no flags, so no --help lists them.
_ROUTER_KEYS = ("load-on-startup", "stop-timeout", "dedup-cache-models")


@dataclass(frozen=True)
class Mistake:
    """A word on which a build exits."""

    word: str
    problem: str
    """It follows the build's name in a sentence."""
    remedy: str
    unheard_of: bool = False
    """No known build has this name or choice, so one that was never examined might."""


def find_mistakes(words: Sequence[str], table: FlagTable) -> list[Mistake]:
    """Return what a build with this table would exit on, were it to read on after each."""
    mistakes = []
    rest = list(words)
    while rest:
        word = rest.pop(0)
        if kind := table.get(_name(word)):
            values = _take_values(word, rest, table)
            mistake = _wrong_value(word, kind, values)
        else:
            mistake = _no_such_flag(word, table, words) if _is_dashed(word) else _stray(word)
            # Whatever stands before the next flag belongs to this mistake.
            while rest and not _is_dashed(rest[0]):
                rest.pop(0)
        if mistake:
            mistakes.append(mistake)
    return mistakes


def as_router_passes(words: Sequence[str], table: FlagTable) -> list[str]:
    """Return the arguments that a router would give the model's own server.

    They reach it as keys in a file, where dashes do not count and a flag alone means `true`.
    """
    names = {name.lstrip("-"): name for name in table}
    passed = []
    for word, following in pairwise([*words, ""]):
        key = word.lstrip("-").replace("_", "-")
        if not _FLAG.fullmatch(word) or key in _ROUTER_KEYS:
            continue
        name = names.get(key, word)
        kind = table.get(name, "").split()
        passed.append(name)
        if following and not _FLAG.fullmatch(following):
            if kind != ["switch"]:
                passed.append(following)
        elif "true" in kind:
            passed.append("true")
    return passed


def _name(word: str) -> str:
    return word.replace("_", "-") if word.startswith("--") else word


def _is_dashed(word: str) -> bool:
    """Return whether it was meant as a flag, which a negative number is not."""
    return bool(_FLAG.match(word))


def _take_values(flag: str, rest: list[str], table: FlagTable) -> list[str]:
    """Remove the flag's values from the front of `rest`, and return them."""
    wanted = {"switch": 0, "two": 2}.get(table[_name(flag)], 1)
    values: list[str] = []
    while rest and len(values) < wanted:
        # llama-server would swallow the next flag as the value.
        if _name(rest[0]) in table and _name(flag) not in TEXT_FLAGS:
            break
        values.append(rest.pop(0))
    return values


def _wrong_value(flag: str, kind: str, values: list[str]) -> Mistake | None:
    form, *choices = kind.split()
    if form == "switch":
        return None
    wanted = _WANTED.get(form) or f"one of {', '.join(_without_synonyms(choices))}"
    if len(values) < (2 if form == "two" else 1):
        return Mistake(flag, f"finds no value after {flag}", f"Give it {wanted}.")
    problem = f"does not take {values[0]} for {flag}"
    if form in _NUMBER_STARTS and not _NUMBER_STARTS[form].match(values[0]):
        return Mistake(flag, problem, f"Give it {wanted}.")
    if form == "json" and not _is_json(values[0]):
        return Mistake(flag, problem, f"Give it {wanted}.")
    given = values[0].split(",") if form == "choices" else values
    if choices and (wrong := [value for value in given if value not in choices]):
        known = (table.get(_name(flag), "").split()[1:] for table in flag_tables().values())
        unheard_of = not any(wrong[0].lower() in each for each in known)
        return Mistake(flag, problem, f"Give it {wanted}.", unheard_of=unheard_of)
    return None


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _without_synonyms(choices: list[str]) -> list[str]:
    if "true" not in choices:
        return choices
    return [choice for choice in choices if choice in ("on", "off", "auto")]


def _stray(word: str) -> Mistake:
    return Mistake(
        word,
        f"takes {word} for neither a flag nor a flag's value",
        "Remove it. A switch takes no value, and a value with a space needs quotes.",
    )


def _no_such_flag(word: str, table: FlagTable, words: Sequence[str]) -> Mistake:
    name = _name(word.partition("=")[0])
    if name in table:
        return Mistake(word, f"does not take {word}", f"Write {name}, a space and the value.")
    problem = f"has no flag {word}"
    replacement = REPLACEMENTS.get(name)
    if replacement and replacement.split()[0] in table:
        return Mistake(word, problem, _replace(name, replacement, words))
    builds = [build for build, other in flag_tables().items() if name in other]
    if builds and builds[-1] == max(flag_tables()):
        remedy = f"Remove it, or use a build that has it, such as b{builds[-1]} (engine.version)."
        return Mistake(word, problem, remedy)
    if builds:
        remedy = f"Remove it: llama.cpp dropped it after b{builds[-1]}."
        return Mistake(word, problem, remedy)
    return Mistake(word, problem, _nearest(name, table), unheard_of=True)


def _replace(name: str, replacement: str, words: Sequence[str]) -> str:
    pair = {"--no-mmap", "--mlock"}
    if name in pair and pair <= {_name(word) for word in words}:
        return "Write --load-mode mlock for both --no-mmap and --mlock."
    if name.startswith("--spec-ngram-"):
        return f"Write {replacement}, or the like for the kind of n-grams in use."
    return f"Write {replacement}."


def _nearest(name: str, table: FlagTable) -> str:
    """Return the remedy for a name that no known build has."""
    names = {each.lstrip("-"): each for each in table}
    near = get_close_matches(name.lstrip("-").replace("_", "-"), names, n=1, cutoff=0.75)
    if not near:
        return "Remove it, or name the build that has it in engine.version."
    # Where that flag is refused in turn, this names the key to set.
    return " ".join([f"Did you mean {names[near[0]]}?", *refusals([names[near[0]], "layer"])[:1]])
