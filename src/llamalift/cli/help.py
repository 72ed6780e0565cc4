"""The pages of --help: plain text, as wide as the terminal.

Typer's own pages show Python's types, and cut the names of flags in a narrow terminal.
"""

import inspect
import shutil
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from llamalift.cli.catalog import EXAMPLES, GROUPS

_WIDEST = 100
_NARROWEST_TEXT = 28
"""With less room than this beside the names, a text goes below its name."""


class Program(TyperGroup):
    """The program, whose help lists the commands by task."""

    def get_help(self, ctx: Any) -> str:
        """Return the page of `llamalift --help`."""
        lines = [*_wrap("Usage: llamalift COMMAND [OPTIONS]"), "", *_wrap(self.help or "")]
        name_width = max(map(len, self.commands))
        for title, names in GROUPS.items():
            lines += ["", f"{title}:"]
            for name in names:
                summary = paragraphs(self.commands[name].help)[0]
                lines += _entry(name, summary, name_width, example=EXAMPLES[name][0])
        lines += _section("Options", option_rows(self.get_params(ctx)))
        return "\n".join([*lines, "", *_wrap("More on each: llamalift COMMAND --help")])


class Command(TyperCommand):
    """A command, whose help has its examples."""

    def get_help(self, ctx: Any) -> str:
        """Return the page of `llamalift COMMAND --help`."""
        lines = _wrap(f"Usage: {usage(self)}")
        for paragraph in paragraphs(self.help):
            lines += ["", *_wrap(paragraph)]
        lines += ["", "Examples:", *(f"  llamalift {each}" for each in EXAMPLES[str(self.name)])]
        lines += _section("Arguments", argument_rows(self))
        lines += _section("Options", option_rows(self.get_params(ctx)))
        return "\n".join(lines)


def paragraphs(docstring: str | None) -> list[str]:
    """Return the paragraphs of a command's description."""
    return inspect.cleandoc(docstring or "").split("\n\n")


def usage(command: TyperCommand) -> str:
    """Return how a command is typed, with its arguments."""
    arguments = map(_usage, _arguments(command))
    return " ".join(["llamalift", str(command.name), "[OPTIONS]", *arguments])


def argument_rows(command: TyperCommand) -> list[tuple[str, str]]:
    """Return the name and the text of each of a command's arguments."""
    return [(_name(each), each.help or "") for each in _arguments(command)]


def _arguments(command: TyperCommand) -> list[TyperArgument]:
    return [each for each in command.params if isinstance(each, TyperArgument)]


def _name(argument: TyperArgument) -> str:
    return (argument.metavar or argument.name.upper()).strip("[]")


def _usage(argument: TyperArgument) -> str:
    return _name(argument) if argument.required else f"[{_name(argument)}]"


def option_rows(parameters: Iterable[object]) -> list[tuple[str, str]]:
    """Return how each option that is not hidden is typed, and its text."""
    options = (each for each in parameters if isinstance(each, TyperOption))
    return [_describe(option) for option in options if not option.hidden]


def _describe(option: TyperOption) -> tuple[str, str]:
    """Return how an option is written, and its text with its choices and its default."""
    flags = ", ".join([*sorted(option.opts, key=len), *option.secondary_opts])
    text = option.help or ""
    if option.is_flag:
        return flags, text
    if choices := option.type_descriptor.choices:
        text += f" One of: {', '.join(_plain(each) for each in choices)}."
    if option.show_default and option.default not in (None, ""):
        text += f" Default: {_plain(option.default)}"
    value = "N" if option.type_descriptor.annotation is int else flags.rpartition("-")[2].upper()
    return f"{flags} {option.metavar or value}", text


def _plain(value: object) -> str:
    """Return a value as it is typed, also if it is a member of an Enum."""
    return str(getattr(value, "value", value))


def _section(title: str, rows: Sequence[tuple[str, str]]) -> list[str]:
    if not rows:
        return []
    name_width = max(len(name) for name, _ in rows)
    return ["", f"{title}:", *(line for row in rows for line in _entry(*row, name_width))]


def _entry(name: str, text: str, name_width: int, *, example: str = "") -> list[str]:
    """Return a name with its text beside or below it. An example is never wrapped."""
    indent = " " * (name_width + 4)
    if _width() - len(indent) >= _NARROWEST_TEXT:
        lines = _wrap(text, indent) or [indent]
        lines[0] = f"  {name:<{name_width}}  {lines[0].lstrip()}".rstrip()
    else:
        indent = " " * 6
        lines = [f"  {name}", *_wrap(text, indent)]
    if example:
        lines.append(f"{indent}$ llamalift {example}")
    return lines


def _wrap(text: str, indent: str = "") -> list[str]:
    """Break a text at spaces alone, so that each flag, path and URL stays whole."""
    return textwrap.wrap(
        text,
        _width(),
        initial_indent=indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _width() -> int:
    return min(shutil.get_terminal_size().columns, _WIDEST)
