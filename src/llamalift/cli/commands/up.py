"""The `up` command."""

import os
from typing import Annotated

import typer

from llamalift.cli.options import (
    AcceptHostKey,
    Discard,
    Folder,
    Json,
    Locked,
    Stack,
    Yes,
    running,
)
from llamalift.project.project import Project, check_stack_name


def up(
    folder: Folder = None,
    stack: Stack = "local",
    yes: Yes = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace a machine that no longer suits the stack.")
    ] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until there is stock.")] = False,
    connect: Annotated[
        bool, typer.Option("--connect", help="Then open the tunnel, in the background.")
    ] = False,
    rotate: Annotated[
        list[str] | None,
        typer.Option(metavar="WHOSE", help="Renew a key: server, a member's, or all."),
    ] = None,
    discard: Discard = False,
    locked: Locked = False,
    accept_host_key: AcceptHostKey = False,
    as_json: Json = False,
) -> None:
    """Create the stack's server, or repair it."""
    from llamalift.infra.driver.workspace import export_ahead

    with running(folder, as_json) as output:
        project, name = Project.find(folder), check_stack_name(stack)
        export = export_ahead(project, name)
        from llamalift.cli.up import bring_up
        from llamalift.project.keys import ROTATE_VARIABLE

        if rotate:
            os.environ[ROTATE_VARIABLE] = ",".join(rotate)
        bring_up(output, project, name, yes, replace, wait, export, connect)
