"""The `pull` command."""

from pathlib import Path
from typing import Annotated

import typer

from llamalift.cli.options import AcceptHostKey, Exclude, Folder, Json, Stack, running
from llamalift.errors import BadInput
from llamalift.project.project import Project, check_stack_name


def pull(
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="PATH...", help="Files and folders on the machine."),
    ] = None,
    to: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder here that they go into.")
    ] = None,
    exclude: Exclude = None,
    kept: Annotated[
        bool, typer.Option("--kept", help="Bring the stack's `keep` folders to kept/<stack>/.")
    ] = False,
    folder: Folder = None,
    stack: Stack = "local",
    accept_host_key: AcceptHostKey = False,
    as_json: Json = False,
) -> None:
    """Copy files and folders from the machine. Only what changed is fetched."""
    from llamalift.cli import copying
    from llamalift.workflows.reach import Reach

    with running(folder, as_json) as output:
        if kept == bool(paths) or (kept and (to or exclude)):
            raise BadInput("Name the files and folders to pull, or give --kept alone.")
        reach = Reach(Project.find(folder), check_stack_name(stack))
        if paths:
            copying.pull(output, reach, paths, to or Path(), exclude or [])
        else:
            copying.pull_kept(output, reach)
