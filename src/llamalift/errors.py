"""The errors that reach users as a message, with no traceback."""

import os
import traceback
from collections.abc import Iterable
from difflib import get_close_matches

from llamalift import debug

_LONGEST_CAUSE = 300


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
    setting: str | None = None
    """The text in a stack file that has led to it, if it was found only by following that."""


class Cancelled(LlamaliftError):
    """The user interrupted the work."""

    def __init__(self, message: str = "Interrupted.") -> None:
        super().__init__(message)


class NotStopped(LlamaliftError):
    """A `with` block could not stop what it had started, which may still be billing."""


class Unexpected(LlamaliftError):
    """An error that llamalift has no words for. LLAMALIFT_DEBUG adds where it was raised."""

    def __init__(self, cause: BaseException) -> None:
        remedy = "This is a bug."
        if isinstance(cause, ImportError):
            remedy = "A library is missing or broken, so install llamalift again."
        if not debug.is_on():
            remedy += f" {debug.ASK_FOR_DETAILS}"
        summary = debug.describe_error(cause)[:_LONGEST_CAUSE]
        super().__init__(f"llamalift failed unexpectedly ({summary}).", remedy=remedy)
        if debug.is_on():
            self.note(_trace(cause))


def as_llamalift_error(error: BaseException) -> LlamaliftError:
    """Return any exception as an error whose text is fit for users."""
    if isinstance(error, LlamaliftError):
        return error
    if isinstance(error, KeyboardInterrupt):
        return Cancelled()
    if isinstance(error, FileNotFoundError) and not has_working_folder():
        return BadInput("The current folder has been deleted.", remedy="Go to one that exists.")
    if isinstance(error, OSError):
        return LlamaliftError(str(error), remedy=_remedy_for(error))
    return Unexpected(error)


def _remedy_for(error: OSError) -> str:
    """Return advice if the error comes of a home folder that cannot be written."""
    home = os.path.expanduser("~")
    is_writable = os.path.isdir(home) and os.access(home, os.W_OK)
    if is_writable or not f"{error.filename}/".startswith(f"{home}/"):
        return ""
    return f"(Your home folder, {home}, cannot be written. Set HOME to one that can.)"


def has_working_folder() -> bool:
    """Return whether the process's current folder still exists."""
    try:
        os.getcwd()
    except FileNotFoundError:
        return False
    return True


def _trace(error: BaseException) -> str:
    """Return the calls that led to an error and to its causes, with no variables and no secrets."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    parts = []
    for each in reversed(chain):
        calls = "".join(traceback.format_tb(each.__traceback__))
        parts.append(f"Traceback (most recent call last):\n{calls}{debug.describe_error(each)}")
    return "\nThat led to:\n".join(parts)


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
