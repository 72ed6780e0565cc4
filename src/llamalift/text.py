"""Turning the bytes of a user's file into text, and keeping that text harmless."""

import codecs
import re

import webencodings

_ELSE_WINDOWS = "llamalift-windows-1252"


def decode_typed(content: bytes) -> str:
    """Return the text of a file that a person wrote. No bytes are refused.

    A byte order mark decides. Otherwise it is UTF-8, and Windows-1252 from where that fails.
    """
    return str(webencodings.decode(content, "utf-8", errors=_ELSE_WINDOWS)[0])


def decode_output(content: bytes) -> str:
    """Return the text of a program's output, in which a stray or cut byte spoils only itself.

    A byte order mark decides, and otherwise it is UTF-8.
    """
    return str(webencodings.decode(content, "utf-8")[0])


def printable(text: str) -> str:
    """Return the text without control characters, so that it cannot drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)


def defuse_formula(text: str) -> str:
    """Return a cell of a CSV file, quoted if a spreadsheet would run it as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _read_on(error: UnicodeError) -> tuple[str, int]:
    """Return the text for bytes that do not decode, and where to go on."""
    assert isinstance(error, UnicodeDecodeError)
    if error.encoding != "utf-8":
        return "\N{REPLACEMENT CHARACTER}", error.end
    return error.object[error.start :].decode("cp1252", errors="replace"), len(error.object)


codecs.register_error(_ELSE_WINDOWS, _read_on)
