"""Text in aligned columns.

`rich.table` would wrap or cut a cell at the terminal's width, and cells hold commands, keys and
addresses that people copy and that scripts search. A table that is too wide is split between its
columns instead.
"""

import re
import textwrap
from collections.abc import Mapping, Sequence

Pairs = Mapping[str, object] | Sequence[tuple[str, object]]
"""Names and their values. In a sequence, a name may come again."""

_GAP = "  "
_NARROWEST_PROSE = 20
_CODE = re.compile(r"`[^`]*`")
_SIGN_OF_COMMAND = re.compile(r"[/=]| -|^llamalift ")


def align_columns(
    rows: Sequence[Sequence[str]],
    *,
    indent: str = "",
    right_from: int | None = None,
    least_widths: Sequence[int] = (),
) -> list[str]:
    """Return a line for each row, with every column as wide as its widest cell.

    The columns from the index `right_from` on are aligned to the right. `least_widths` widens the
    first columns.
    """
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for index, least in enumerate(least_widths[: len(widths)]):
        widths[index] = max(widths[index], least)

    def pad(index: int, cell: str) -> str:
        if right_from is not None and index >= right_from:
            return cell.rjust(widths[index])
        return cell.ljust(widths[index])

    padded = ([pad(index, cell) for index, cell in enumerate(row)] for row in rows)
    return [(indent + _GAP.join(cells)).rstrip() for cells in padded]


def split_columns(rows: Sequence[Sequence[str]], width: int) -> list[list[list[str]]]:
    """Return the table as parts that fit the width, each of which repeats the first column.

    A part has at least two columns, so one with a very long cell is still too wide.
    """
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    parts = [[0]]
    for index in range(1, len(widths)):
        needed = sum(widths[each] + len(_GAP) for each in parts[-1]) + widths[index]
        if needed > width and len(parts[-1]) > 1:
            parts.append([0])
        parts[-1].append(index)
    return [[[row[index] for index in part] for row in rows] for part in parts]


def align_pairs(rows: Pairs, *, line_width: int | None = None) -> list[str]:
    """Return an indented line for each name and its value, whose further lines stay below it.

    With `line_width`, values that are prose wrap there.
    """
    pairs = list(rows.items()) if isinstance(rows, Mapping) else rows
    width = max((len(name) for name, _ in pairs), default=0)
    lines = []
    for name, value in pairs:
        value_lines = str(value).split("\n")
        if line_width:
            room = line_width - width - 2 * len(_GAP)
            value_lines = [part for line in value_lines for part in _wrap_prose(line, room)]
        first, *further = value_lines
        lines.append(f"{_GAP}{name:<{width}}{_GAP}{first}")
        lines += [f"{_GAP}{'':<{width}}{_GAP}{line}" for line in further]
    return lines


def _wrap_prose(text: str, width: int) -> list[str]:
    """Break a text at spaces outside backticks, unless it may be a command or hold a path."""
    is_copied = _SIGN_OF_COMMAND.search(_CODE.sub("", text))
    if is_copied or len(text) <= width or width < _NARROWEST_PROSE:
        return [text]
    joined = _CODE.sub(lambda code: code[0].replace(" ", "\0"), text)
    lines = textwrap.wrap(joined, width, break_long_words=False, break_on_hyphens=False)
    return [line.replace("\0", " ") for line in lines] or [text]
