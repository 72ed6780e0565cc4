"""The `extend` command."""

from typing import Annotated

import typer

from llamalift.cli.options import AcceptHostKey, Folder, Json, running
from llamalift.project.project import Project, check_stack_name


def extend(
    length: Annotated[list[str], typer.Argument(metavar="TIME", help="Such as 2h or 30m.")],
    folder: Folder = None,
    stack: Annotated[
        str | None, typer.Option("-s", "--stack", help="Needed unless just one has a guard.")
    ] = None,
    accept_host_key: AcceptHostKey = False,
    as_json: Json = False,
) -> None:
    """Move the guard's deadline."""
    from llamalift.cli import reap as work

    with running(folder, as_json) as output:
        name = stack and check_stack_name(stack)
        work.extend(output, Project.find(folder), name, " ".join(length))
