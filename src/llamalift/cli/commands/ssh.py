"""The `ssh` command."""

from typing import Annotated

import typer

from llamalift.cli.options import AcceptHostKey, Folder, Stack, running
from llamalift.project.project import Project, check_stack_name


def ssh(
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND]")] = None,
    folder: Folder = None,
    stack: Stack = "local",
    accept_host_key: AcceptHostKey = False,
) -> None:
    """Open a shell on the machine, or run a command as ssh would."""
    from llamalift.cli import shell

    with running(folder):
        shell.ssh(Project.find(folder), check_stack_name(stack), command or [])
