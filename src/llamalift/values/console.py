"""How work in progress speaks to whoever started it, without printing."""

from contextlib import AbstractContextManager
from typing import Protocol

from llamalift.values.progress import Report


class Console(Protocol):
    """The CLI's console is a terminal, and a test's is a list. Results are returned, not told."""

    def confirm(self, question: str) -> None:
        """Ask the user, and raise unless they agree."""

    def note(self, text: str) -> None:
        """Show a line that stays: a finished step, or a warning."""

    def advise(self, text: str) -> None:
        """Show a note that suggests commands, spelt as the user calls llamalift."""

    def status(self, line: str) -> None:
        """Show what is going on now, in place of the last such line."""

    def report(self, step: str) -> Report:
        """Return a callback that shows the progress of one step."""

    def working(self) -> AbstractContextManager[None]:
        """Return a block within which the status is kept in view. No question is asked in it."""
