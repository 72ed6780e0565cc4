"""The `push` command."""

from pathlib import Path
from typing import Annotated

import typer

from llamalift.cli.options import AcceptHostKey, Exclude, Folder, Json, Stack, running
from llamalift.project.project import Project, check_stack_name


def push(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Files and folders.")],
    to: Annotated[
        str, typer.Option(metavar="DIR", help="The folder on the machine that they go into.")
    ] = "~",
    exclude: Exclude = None,
    folder: Folder = None,
    stack: Stack = "local",
    accept_host_key: AcceptHostKey = False,
    as_json: Json = False,
) -> None:
    """Copy files and folders to the machine. Only what changed is sent."""
    from llamalift.cli import copying
    from llamalift.workflows.reach import Reach

    with running(folder, as_json) as output:
        reach = Reach(Project.find(folder), check_stack_name(stack))
        copying.push(output, reach, paths, to, exclude or [])
