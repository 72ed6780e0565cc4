"""A program's arguments, as people type and paste them."""

import re
import shlex
from itertools import pairwise
from typing import Any

_STRAIGHT = str.maketrans("\u201c\u201d\u201e\u2018\u2019\u201a", "\"\"\"'''")
_HYPHENS = str.maketrans("\u2010\u2011\u2012\u2013\u2212", "-----")
_DASH = "[\u2010-\u2015\u2212]"
_QUOTED = r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\""""
_OPENING = "\u201c\u201d\u201e\u2018\u201a"
_CLOSING = "\u201c\u201d\u2018\u2019"
# A word processor's closing quote ends the word, which an apostrophe does not.
_CURLY = rf"(?<![^\s=])[{_OPENING}](?!\s)[^\n]*?(?:(?P<closed>[{_CLOSING}])(?!\S)|$)"
# Their values are any text, which may start with # or a dash.
TEXT_FLAGS = (
    "-r",
    "--reverse-prompt",
    "--dry-sequence-breaker",
    "--reasoning-budget-message",
    "--embd-separator",
    "--cls-separator",
    "--tags",
    "--comment",
)
_TEXT = rf"(?<!\S)(?:{'|'.join(TEXT_FLAGS)})[ \t]+#"
# What follows another flag and reads like no remark, such as ### or #42, is that flag's value.
_VALUE = r"(?<!\S)-[\w-]+[ \t]+#(?![^\W\d]|[\s-]|$)"
_COMMENT = r"(?P<comment>(?<!\S)(?<!\\ )(?:\\[ \t]+)?#[^\n]*)"
_TOKEN = re.compile(f"(?ms){_COMMENT}|{_QUOTED}|{_TEXT}|{_VALUE}|{_CURLY}")


def split_arguments(value: Any) -> Any:
    """Return the words of a text as a shell would split it, or of a list as they are."""
    if isinstance(value, dict):
        raise ValueError(
            "expected the flags as on a command line, not as keys. Write --name value, as text "
            "or as a list."
        )
    if isinstance(value, str):
        text = _TOKEN.sub(_straighten, without_comments(value))
        try:
            value = shlex.split(text.replace("\\\n", " "))
        except ValueError:
            raise ValueError("a quote is not closed. Close it, or write a list.") from None
    if not isinstance(value, list | tuple):
        return value
    return [
        _with_hyphens(word) if isinstance(word, str) and before not in TEXT_FLAGS else word
        for before, word in pairwise([None, *value])
    ]


def without_comments(text: str) -> str:
    """Return the text without its comments. A #SBATCH line is none, and keeps its options."""
    text = re.sub(r"(?m)^[ \t]*#SBATCH[ \t]", "", text)
    return _TOKEN.sub(lambda match: "" if match["comment"] else match[0], text)


def _straighten(match: re.Match[str]) -> str:
    return match[0].translate(_STRAIGHT) if match["closed"] else match[0]


def _with_hyphens(word: str) -> str:
    """Undo a word processor's dashes in the name of a flag, where it is plain what was typed."""
    flag = re.match(rf"(?a)(-|{_DASH}){{1,2}}\w(\w|-|{_DASH})*(?=[= ]|$)", word)
    if not flag or flag[0].isascii():
        return word
    if re.match(r"\u2013[a-zA-Z]", word):
        name = flag[0][1:].translate(_HYPHENS)
        raise ValueError(
            f"{flag[0]} starts with an en dash, which may stand for one hyphen or two. Write "
            f"--{name} or -{name}."
        )
    name = re.sub("-?[\u2014\u2015]", "--", flag[0]).translate(_HYPHENS)
    return name + word[flag.end() :]
