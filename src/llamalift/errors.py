"""The errors that reach users as a message, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class LlamaliftError(Exception):
    """Something failed. The message says what happened, why, and what to do next.

    Callers catch an error by its class, and never search its text. One that knows more adds a note.
    """

    exit_code = 1

    def __init__(self, message: str, *, remedy: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.remedy = remedy
        self.notes: list[str] = []

    def note(self, text: str) -> None:
        """Add a line below the message, unless the error says it already."""
        if text not in str(self):
            self.notes.append(text)

    def __str__(self) -> str:
        first = f"{self.message} {self.remedy}" if self.remedy else self.message
        return "\n".join([first, *self.notes])


class BadInput(LlamaliftError):
    """A file, flag or variable that the user gave cannot work."""

    exit_code = 2


class Cancelled(LlamaliftError):
    """The user interrupted the work."""

    def __init__(self, message: str = "Interrupted.") -> None:
        super().__init__(message)


def nearest_word(typed: str, valid: Iterable[str]) -> str | None:
    """Return the valid word that this one may be a misspelling of, in any case."""
    choices = {word.lower(): word for word in valid}
    near = get_close_matches(typed.lower(), choices, n=1, cutoff=0.7)
    return choices[near[0]] if near else None


def suggest(typed: str, valid: Iterable[str]) -> str:
    """Return a sentence that offers the nearest valid word, or else all of them."""
    choices = {word.lower(): word for word in valid}
    if near := nearest_word(typed, choices.values()):
        return f"Did you mean {near}?"
    if not choices:
        return ""
    return f"Choose from: {', '.join(choices.values())}."
