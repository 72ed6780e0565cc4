"""What commands print. With --json, standard output holds one object and nothing else."""

import json
import shutil
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import typer

from llamalift.cli.render.crash import thread_errors
from llamalift.cli.render.hints import adapt
from llamalift.cli.render.tables import Pairs, align_columns, align_pairs, split_columns
from llamalift.debug import suppress
from llamalift.errors import BadInput, Cancelled
from llamalift.text import printable
from llamalift.values.progress import SEPARATOR, ProgressLine, Report

if TYPE_CHECKING:
    from llamalift.cli.spinner import StatusSpinner

# Without a terminal each status is a line of its own, so there are fewer.
_LOG_INTERVAL = 5


class Output:
    """The CLI's console. Results go to standard output, and all else to standard error."""

    def __init__(self, *, as_json: bool = False) -> None:
        self.as_json = as_json
        self._spinner: StatusSpinner | None = None
        self._logged: dict[str, float] = {}

    def say(self, text: str = "") -> None:
        """Print a part of the command's result, for people."""
        print(printable(text), file=sys.stderr if self.as_json else sys.stdout, flush=True)

    def table(self, rows: Pairs) -> None:
        """Print names and their values, aligned."""
        for line in align_pairs(rows, line_width=self._width()):
            self.say(line)

    def columns(
        self,
        titles: Sequence[str],
        rows: Sequence[Sequence[str]],
        *,
        indent: str = "",
        right_from: int | None = None,
    ) -> None:
        """Print rows in aligned columns below their titles, in parts if a terminal is too narrow.

        The columns from the index `right_from` on are aligned to the right.
        """
        table = [titles, *rows]
        shown = 0
        for part in split_columns(table, (self._width() or sys.maxsize) - len(indent)):
            if shown:
                self.say()
            first_right = right_from and max(1, right_from - shown)
            for line in align_columns(part, indent=indent, right_from=first_right):
                self.say(line)
            shown += len(part[0]) - 1

    def _width(self) -> int | None:
        """Return the width of the terminal that shows results. A pipe or a file has none."""
        stream = sys.stderr if self.as_json else sys.stdout
        return shutil.get_terminal_size().columns if stream.isatty() else None

    def result(self, data: Mapping[str, Any]) -> None:
        """Print the command's one JSON object, if --json asks for it."""
        if self.as_json:
            failure = {"error": thread_errors[0]} if thread_errors else {}
            print(json.dumps({**failure, **data}), flush=True)

    def note(self, text: str) -> None:
        """Print progress or a warning. The work goes on if the log's disk or reader is gone."""
        with suppress(OSError):
            if self._spinner:
                self._spinner.print_above(printable(text))
            else:
                print(f"{printable(text)}\n", end="", file=sys.stderr, flush=True)

    def advise(self, text: str) -> None:
        """Print a note that suggests commands, spelt as the user calls llamalift."""
        self.note(adapt(text, None))

    def status(self, line: str) -> None:
        """Show what is going on: in place on a terminal, and otherwise as a line now and then."""
        parts = printable(line).split(SEPARATOR)
        if self._spinner:
            self._spinner.show(parts)
            return
        for part in parts:
            step = part.partition(":")[0]
            due = time.monotonic() - self._logged.get(step, -_LOG_INTERVAL) >= _LOG_INTERVAL
            if due and not part.endswith(": checking"):
                self._logged[step] = time.monotonic()
                self.note(f"... {part}")

    def progress_line(self) -> ProgressLine:
        """Return a line on which several steps show their progress together."""
        return ProgressLine(self.status, self.note, interval=0.2)

    def report(self, step: str) -> Report:
        """Return a callback that shows the progress of one step."""
        return self.progress_line().report(step)

    @contextmanager
    def working(self) -> Iterator[None]:
        """Keep the status in view during the block, if there is a terminal."""
        if not sys.stderr.isatty():
            yield
            return
        from llamalift.cli.spinner import spinning  # Rich is slow to import

        with spinning() as self._spinner:
            try:
                yield
            finally:
                self._spinner = None

    def confirm(self, question: str) -> None:
        """Ask the user, and raise unless they agree."""
        if not sys.stdin.isatty():
            raise BadInput(f"{question} There is no terminal to ask on: pass --yes to agree.")
        try:
            agreed = typer.confirm(question, err=True)
        except typer.Abort:
            agreed = False
        if not agreed:
            raise Cancelled("Cancelled.")
