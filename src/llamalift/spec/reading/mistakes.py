"""A stack file's mistakes, each in plain words and at its file and line."""

import re
from collections.abc import Iterator

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from llamalift.debug import redact
from llamalift.errors import BadInput, nearest_word, suggest
from llamalift.spec.reading.tree import EXTENDS, Entry, Key, Origin, keys_at, unlisted
from llamalift.values.catalog.gpus import MEMORY_MIB, find_gpu, nearest_gpu

_LIST_DASH = re.compile(r"[\u2010-\u2015\u2022] ")
# A model's key under one of these is meant for that file, and would do something else beside it.
_OWN_FILES = ("draft", "vision", "lora")


class Mistakes:
    """Collects mistakes, so that they are reported all at once."""

    def __init__(self) -> None:
        self._found: set[tuple[str, int, str]] = set()

    def __bool__(self) -> bool:
        return bool(self._found)

    def add(self, origin: Origin, key: Key, reason: str, *more: str) -> None:
        """Add a mistake. Each line of its reason is shown with its place, and `more` below."""
        names = ".".join(unlisted(key))
        where = f"{names}: " if names else ""
        # A reason may quote what was typed, and that may be an address with a token.
        lines = [f"{origin}: {redact(where + each)}" for each in reason.split("\n")]
        self._found.add((origin.file, origin.line, "\n".join([*lines, *more])))

    def add_at(self, root: Entry, key: Key, reason: str) -> None:
        """Add a mistake at the line of a key, or of the nearest section that would hold it."""
        entry = root.nearest(key)
        if entry.variables:
            reason += f" The value comes from the variable {' and '.join(entry.variables)}."
        elif isinstance(entry.value, str) and (bare := re.fullmatch(r"\$([A-Z_]\w*)", entry.value)):
            reason += f" For a variable, write ${{{bare[1]}}}."
        self.add(entry.origin, key, reason, *_inherited_lines(entry, key, reason))

    def add_refusals(self, root: Entry, error: ValidationError) -> None:
        """Add what pydantic has refused."""
        details = error.errors()
        meant = _meant(details)
        listed: set[Key] = set()
        for detail in details:
            key = detail["loc"]
            if _follows_from_problem(root.nearest(key), detail):
                continue
            if _would_list_keys(detail):
                section = unlisted(key[:-1])
                if section in listed:
                    self.add_at(root, key, "unknown key.")
                    continue
                listed.add(section)
            # A key that is missing only because it is misspelt is reported at its line.
            if not (detail["type"] == "missing" and key in meant):
                self.add_at(root, key, explain_error(detail))

    def add_misspelt_gpu(self, root: Entry) -> None:
        """Add a GPU's name that looks misspelt.

        Only the cloud can rule a name out, so this is done only beside other mistakes.
        """
        machine = root.get("machine")
        name = machine.text_of("gpu").lower() if machine else ""
        if name in ("", "auto") or "${" in name or find_gpu(name):
            return
        if near := nearest_gpu(name, sorted(MEMORY_MIB)):
            reason = f"{name} is not a known GPU. Did you mean {near}?"
            self.add_at(root, ("machine", "gpu"), reason)

    def as_error(self, remedy: str = "") -> BadInput:
        """Return the error that lists them all, in the order of each file's lines."""
        return BadInput("\n".join(text for *_, text in sorted(self._found)), remedy=remedy)


def _inherited_lines(section: Entry, key: Key, reason: str) -> Iterator[str]:
    """Yield the line of each key that a section's mistake names, and that another file sets."""
    if not (section.merged_over and isinstance(section.value, dict)):
        return
    words = set(re.findall(r"\w+", reason))
    for name, entry in section.value.items():
        if name in words and entry.value is not None and entry.origin.file != section.origin.file:
            names = ".".join([*unlisted(key), name])
            yield f"{entry.origin}: {names}: inherited from here. `{name}: null` takes it back."


def _follows_from_problem(entry: Entry, detail: ErrorDetails) -> bool:
    """Return whether pydantic refuses a value whose real mistake is known, such as a variable."""
    if detail["type"] == "extra_forbidden":
        return False
    if detail["type"] == "missing":
        return bool(entry.problem)
    return any(each.problem for _, each in entry.walk())


def _meant(details: list[ErrorDetails]) -> set[Key]:
    """Return the keys that the unknown ones are taken to be misspellings of."""
    unknown = (each for each in details if each["type"] == "extra_forbidden")
    guesses = ((each["loc"][:-1], _nearest_key(each["loc"])) for each in unknown)
    return {(*section, guess) for section, guess in guesses if guess}


def _would_list_keys(detail: ErrorDetails) -> bool:
    """Return whether an error is explained by the list of all of its section's keys."""
    if detail["type"] != "extra_forbidden" or _LIST_DASH.match(str(detail["loc"][-1])):
        return False
    return not (_home_of(detail["loc"]) or _nearest_key(detail["loc"]))


def _home_of(unknown: Key) -> str | None:
    """Say where a key belongs that stands one level too high or too low."""
    *section, name = unlisted(unknown) or ("",)
    inner = [each for each in keys_at(tuple(section)) if name in keys_at((*section, each))]
    if len(inner) == 1:
        return f"under {inner[0]}"
    if section and name in keys_at(tuple(section[:-1])) and section[-1] not in _OWN_FILES:
        return f"beside {section[-1]}, not under it"
    return None


def _nearest_key(unknown: Key) -> str | None:
    name = str(unknown[-1])
    if _LIST_DASH.match(name):
        return None
    keys = keys_at(unknown[:-1])
    if len(unknown) == 1 and name != EXTENDS:
        keys.append(EXTENDS)
    return nearest_word(name, keys)


def explain_error(detail: ErrorDetails) -> str:
    """Return one of pydantic's errors in the words of a stack file."""
    kind = detail["type"]
    typed = detail["input"]
    if kind == "extra_forbidden" and _LIST_DASH.match(str(detail["loc"][-1])):
        return "start each item of a list with a plain hyphen, not a dash or a bullet."
    if kind == "extra_forbidden" and (home := _home_of(detail["loc"])):
        return f"unknown key. It belongs {home}."
    if kind == "extra_forbidden" and (near := _nearest_key(detail["loc"])):
        return f"unknown key. Did you mean {near}?"
    if kind == "extra_forbidden":
        return f"unknown key. {suggest(str(detail['loc'][-1]), keys_at(detail['loc'][:-1]))}"
    if kind == "missing":
        return "missing. Add it."
    if kind == "literal_error":
        valid = re.findall(r"'([^']+)'", detail["ctx"]["expected"])
        return f"{typed} is not supported. {suggest(str(typed), valid)}"
    if kind == "value_error":
        return str(detail["ctx"]["error"])
    if kind == "string_type":
        return "expected one value here. Put quotes around text that holds ': ' or starts with [."
    if kind == "tuple_type":
        return "expected a list here. Start each item with -."
    if kind == "model_type":
        return f"expected indented keys here, such as {keys_at(detail['loc'])[0]}:."
    reason = re.sub(r"^(Input|String|Value) should|, unable to .*", "", detail["msg"])
    shown = typed if isinstance(typed, str | int) and len(str(typed)) < 40 else "it"
    return f"{shown or 'it'} should{reason}."
