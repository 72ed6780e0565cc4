"""The errors that reach users as a message, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class LlamaliftError(Exception):
    """Something failed. The message says what happened, why, and what to do next."""

    exit_code = 1


class BadInput(LlamaliftError):
    """A file, flag or variable that the user gave cannot work."""

    exit_code = 2


class Cancelled(LlamaliftError):
    """The user interrupted the work."""

    def __init__(self, message: str = "Interrupted.") -> None:
        super().__init__(message)


def suggest(typed: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid word, or else all of them."""
    choices = {word.lower(): word for word in valid}
    if near := get_close_matches(typed.lower(), choices, n=1, cutoff=0.7):
        return f"Did you mean {choices[near[0]]}?"
    return f"Choose from: {', '.join(choices.values())}." if choices else ""
