"""The `down` command."""

from typing import Annotated

import typer

from llamalift.cli.options import AcceptHostKey, Discard, Folder, Json, Yes, running
from llamalift.project.project import Project, check_stack_name


def down(
    folder: Folder = None,
    stack: Annotated[
        str | None, typer.Option("-s", "--stack", help="Needed unless just one stack is running.")
    ] = None,
    yes: Yes = False,
    purge: Annotated[
        bool, typer.Option("--purge", help="Also destroy the keys and your own resources.")
    ] = False,
    machine: Annotated[
        str | None, typer.Option(metavar="ID", help="Stop this machine, with or without a project.")
    ] = None,
    forget: Annotated[
        bool, typer.Option("--forget", help="Drop a machine that we can neither stop nor see.")
    ] = False,
    unprotect: Annotated[
        bool, typer.Option("--unprotect", help="Stop a machine that was protected.")
    ] = False,
    discard: Discard = False,
    accept_host_key: AcceptHostKey = False,
    as_json: Json = False,
) -> None:
    """Stop the stack's machine, and confirm that it has stopped."""
    from llamalift.cli.down import take_down
    from llamalift.cli.down_by_id import stop_by_id

    with running(folder, as_json) as output:
        if machine is not None:
            stop_by_id(output, machine, yes, unprotect)
        else:
            name = None if stack is None else check_stack_name(stack)
            take_down(output, Project.find(folder), name, yes, purge, forget, unprotect)
