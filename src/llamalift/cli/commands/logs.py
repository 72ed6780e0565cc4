"""The `logs` command."""

from typing import Annotated

import typer

from llamalift.cli.options import AcceptHostKey, Folder, Json, Stack, running
from llamalift.project.project import Project, check_stack_name


def logs(
    folder: Folder = None,
    stack: Stack = "local",
    follow: Annotated[bool, typer.Option("-f", "--follow", help="Keep printing.")] = False,
    lines: Annotated[int, typer.Option("-n", "--lines", min=0, help="How many to show.")] = 500,
    step: Annotated[str, typer.Option(help="A set-up step, such as engine or cuda.")] = "server",
    accept_host_key: AcceptHostKey = False,
    as_json: Json = False,
) -> None:
    """Print the end of the server's log."""
    from llamalift.cli import shell

    with running(folder, as_json) as output:
        shell.logs(output, Project.find(folder), check_stack_name(stack), step, lines, follow)
