"""The commands that start, stop and account for machines."""

from typing import Annotated

import typer

from llamalift.cli.options import AcceptHostKey, Folder, Json, Locked, Stack, Yes, running
from llamalift.project.project import Project, check_stack_name


def up(
    folder: Folder = None,
    stack: Stack = "local",
    yes: Yes = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace a machine that no longer suits the stack.")
    ] = False,
    locked: Locked = False,
    accept_host_key: AcceptHostKey = False,
    as_json: Json = False,
) -> None:
    """Create the stack's server, or repair it."""
    from llamalift.infra.workspace import export_ahead

    with running(folder, as_json) as output:
        project, name = Project.find(folder), check_stack_name(stack)
        export = export_ahead(project, name)
        from llamalift.cli.up import bring_up

        bring_up(output, project, name, yes, replace, export)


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
    accept_host_key: AcceptHostKey = False,
    as_json: Json = False,
) -> None:
    """Stop the stack's machine, and confirm that it has stopped."""
    from llamalift.cli import down as work

    with running(folder, as_json) as output:
        if machine:
            work.stop_by_id(output, machine, yes)
        else:
            name = stack and check_stack_name(stack)
            work.take_down(output, Project.find(folder), name, yes, purge, forget)


def status(
    folder: Folder = None,
    stack: Stack = "local",
    accept_host_key: AcceptHostKey = False,
    as_json: Json = False,
) -> None:
    """Show the machine, and whether its server is still proven."""
    from llamalift.cli.status import show_status

    with running(folder, as_json) as output:
        show_status(output, Project.find(folder), check_stack_name(stack))


COMMANDS = (up, down, status)
