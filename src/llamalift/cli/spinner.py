"""The status that a terminal keeps in view while a command works."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text


class _QuietOnBrokenPipe(Console):
    def on_broken_pipe(self) -> None:
        """Fall silent, where Rich would end the program."""
        self.quiet = True


class StatusSpinner:
    """A spinner on standard error, with the status beside it."""

    def __init__(self, live: Live) -> None:
        self._live = live

    def show(self, lines: Sequence[str]) -> None:
        """Replace the status."""
        # In a group it gets a column of its own, in which a long line wraps.
        self._live.update(Spinner("dots", Group(Text("\n".join(lines), no_wrap=False))))

    def print_above(self, text: str) -> None:
        """Print a line that stays."""
        self._live.console.print(Text(text))


@contextmanager
def spinning() -> Iterator[StatusSpinner | None]:
    """Show a spinner during the block. Yield None where the terminal cannot."""
    console = _QuietOnBrokenPipe(stderr=True, highlight=False, soft_wrap=True)
    if not can_redraw(console):
        yield None
        return
    with Live(
        Spinner("dots"),
        console=console,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),  # a pipe keeps what is printed meanwhile
    ) as live:
        yield StatusSpinner(live)


def can_redraw(console: Console) -> bool:
    """Return whether a console is a terminal that can move its cursor, as TERM=dumb cannot."""
    return console.file.isatty() and console.is_interactive
