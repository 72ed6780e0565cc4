"""The flags that builds of llama-server take. scripts/update-builds writes flags.json.

A table gives each flag its kind, which says what must follow it:

    switch              nothing
    text                any one word
    two                 any two words
    integer, number     a word that starts like one
    json                a JSON value
    choice A B ...      one of these words
    choices A B ...     some of these words, with commas between them

In the file, a build lists only what differs from the build before it, and `gone` is what it lost.
"""

import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.resources import files

FlagTable = Mapping[str, str]
GONE = "gone"

# In --help, a description starts at this column, or on the next line after a long list of names.
_DESCRIPTION = 40
_NAMES = re.compile(r"(--?\w[^\s,]*(?:, +--?\w[^\s,]*)*) *(.*)")


@cache
def flag_tables() -> dict[int, FlagTable]:
    """Return the table of each build whose flags are known, the oldest first."""
    stored = json.loads(files(__package__).joinpath("flags.json").read_bytes())
    return expand_changes(stored["changes"])


def expand_changes(changes: Mapping[str, Mapping[str, str]]) -> dict[int, FlagTable]:
    """Return whole tables, from each build's changes as flags.json holds them."""
    tables: dict[int, FlagTable] = {}
    table: dict[str, str] = {}
    for build, names_by_kind in changes.items():
        changed = {name: kind for kind, names in names_by_kind.items() for name in names.split()}
        table = {name: kind for name, kind in (table | changed).items() if kind != GONE}
        tables[int(build.removeprefix("b"))] = table
    return tables


def listed_options(usage: str) -> Iterator[tuple[list[str], str]]:
    """Yield the names of each option in a llama-server's --help, and what stands for its value."""
    for line in usage.splitlines():
        has_description = line[_DESCRIPTION - 3 : _DESCRIPTION].isspace()
        if match := _NAMES.match(line[:_DESCRIPTION] if has_description else line):
            yield re.split(", +", match[1]), match[2].strip()


def read_usage(usage: str) -> dict[str, str]:
    """Return the table that a --help gives. It tells how many values follow, but not which."""
    table: dict[str, str] = {}
    # Such a flag is listed only to say what has replaced it.
    usage = re.sub(r"(?m)^-.*(\n {40})?the argument has been removed.*", "", usage)
    for names, placeholder in listed_options(usage):
        if not placeholder:
            kind = "switch"
        elif re.fullmatch("[A-Z]+ [A-Z]+", placeholder):
            kind = "two"
        else:
            kind = "text"
        table |= dict.fromkeys(names, kind)
    return table
