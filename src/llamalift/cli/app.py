"""The command line: its commands, the flags that stand alone, and mistakes in using it."""

import os
from collections.abc import Iterable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

from llamalift.cli.catalog import EXAMPLES
from llamalift.cli.completion import (
    COMPLETION_VARIABLE,
    enable_completion,
    install_completion,
    show_completion,
)
from llamalift.cli.help import Command, Program
from llamalift.cli.render.hints import adapt
from llamalift.debug import suppress
from llamalift.errors import BadInput, Cancelled
from llamalift.text import printable


class _CheckedCommand(Command):
    def invoke(self, ctx: Any) -> Any:
        """Run the command, once each path that it was given leads somewhere."""
        for value in ctx.params.values():
            for each in value if isinstance(value, list | tuple) else [value]:
                if isinstance(each, Path):
                    _check_path(each)
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # while the command's modules load; Typer would say nothing
            raise Cancelled from None


def _check_path(path: Path) -> None:
    try:
        expanded = path.expanduser()
    except RuntimeError:
        raise BadInput(f"{path} starts at no known home.", remedy="Write ~/ for yours.") from None
    try:
        with suppress(OSError):
            expanded.resolve()
    except RuntimeError:
        raise BadInput(f"{path} is a link that leads back to itself.") from None


def build_app(names: Iterable[str] = EXAMPLES) -> typer.Typer:
    """Return the program with these commands."""
    app = typer.Typer(
        cls=Program,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,  # they would show local variables, keys among them
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_program)
    for name in names:
        module = import_module(f"llamalift.cli.commands.{name}")
        app.command(cls=_CheckedCommand)(getattr(module, name))
    return app


def _show_version(context: typer.Context, asked: bool) -> None:
    if asked and not context.resilient_parsing:
        from importlib.metadata import version

        print(f"llamalift {version('llamalift')}")
        raise typer.Exit


def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
    # `run_command` acts on these two, since Typer has no flag whose value may be left out.
    install: Annotated[
        bool,
        typer.Option("--install-completion", help="Set up Tab in your shell, or the one named."),
    ] = False,
    show: Annotated[
        bool, typer.Option("--show-completion", help="Print that script: bash, zsh or fish.")
    ] = False,
) -> None:
    """Rent a GPU machine and serve a model on it with llama.cpp."""


def run_command(words: Sequence[str]) -> int:
    """Run what the words name, and return the exit code. Wrong words raise `BadInput`."""
    match words:
        case ["--install-completion", *shell]:
            install_completion(shell)
        case ["--show-completion", *shell]:
            show_completion(shell)
        case [] if os.environ.get(COMPLETION_VARIABLE):
            enable_completion()
            return _run(words)
        case []:
            _run(["--help"])
            return BadInput.exit_code
        case _:
            return _run(words)
    return 0


def _run(words: Sequence[str]) -> int:
    is_named = bool(words) and words[0] in EXAMPLES
    try:
        # To load and build the commands that do not run would slow each one that does.
        program = typer.main.get_command(build_app(words[:1] if is_named else EXAMPLES))
        return int(program.main(words, prog_name="llamalift", standalone_mode=False) or 0)
    except typer.Abort as error:
        raise error.__cause__ or Cancelled("Cancelled.") from None
    except typer.TyperException as error:
        # Pydantic, which checks the values, puts this before each reason.
        mistake = BadInput(printable(error.format_message().replace("Value error, ", "")))
        command = f"{words[0]} " if is_named else ""
        mistake.note(adapt(f"See `llamalift {command}--help`.", None))
        raise mistake from None
