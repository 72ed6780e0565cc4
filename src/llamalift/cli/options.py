"""What all commands share: their common flags, and how an error ends them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from llamalift.cli.render.hints import adapt
from llamalift.cli.render.output import Output
from llamalift.errors import BadInput, Cancelled, LlamaliftError
from llamalift.project.project import Project, check_stack_name

if TYPE_CHECKING:
    from llamalift.values.intent import Intent
    from llamalift.workflows.stack import Stack


Discard = Annotated[bool, typer.Option("--discard", help="Stop without copying `keep` first.")]
Exclude = Annotated[
    list[str] | None, typer.Option(metavar="PATTERN", help="Leave out such names, as in '*.pt'.")
]
Locked = Annotated[bool, typer.Option("--locked", help="Refuse any change to the lock.")]
Folder = Annotated[Path | None, typer.Option("-C", metavar="DIR", help="The project's folder.")]
StackName = Annotated[str, typer.Option("-s", "--stack", help="A name from stacks/.")]
UnusedStack = Annotated[str, typer.Option("-s", "--stack", hidden=True)]
"""For a command that has no use for -s, which a script may pass to every command."""
BaseFolder = Annotated[Path | None, typer.Option("-C", metavar="DIR", help="Where paths start.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Yes = Annotated[bool, typer.Option("-y", "--yes", help="Agree to spend, and to stop.")]
AcceptHostKey = Annotated[bool, typer.Option("--accept-host-key", help="Trust a changed host key.")]


def project_if_any(folder: Path | None) -> Project | None:
    """Return the project in that folder or around this one. Only a named folder must hold one."""
    try:
        return Project.find(folder)
    except BadInput:
        if folder:
            raise
        return None


def find_stack(folder: Path | None, name: str) -> "Stack":
    """Return the stack that -C and -s name."""
    # Imported late: it loads SSH and the planner, which --help must not wait for.
    from llamalift.workflows.stack import Stack

    return Stack(Project.find(folder), check_stack_name(name))


def intent_with(**flags: object) -> "Intent":
    """Return what the variables ask for, with each flag that was given laid over it."""
    # Imported late: pydantic would add a third to the time of --help.
    from llamalift.values.intent import Intent

    given = {name: value for name, value in flags.items() if value}
    return Intent.from_variables(os.environ).having(**given)


@contextmanager
def running(folder: Path | None, *, as_json: bool = False) -> Iterator[Output]:
    """Give a command its output, and end it with a message and an exit code if it fails."""
    output = Output(as_json=as_json)
    try:
        try:
            yield output
        except KeyboardInterrupt:
            raise Cancelled from None
        except BrokenPipeError:
            raise typer.Exit from None
        except OSError as error:
            raise LlamaliftError(str(error)) from None
    except LlamaliftError as error:
        message = adapt(str(error), folder)
        output.note(f"error: {message}")
        output.result({"error": message})
        raise typer.Exit(error.exit_code) from None
