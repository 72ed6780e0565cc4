"""The commands that start, stop and account for machines."""

import os
from pathlib import Path
from typing import Annotated

import typer

from llamalift.cli.commands.work import Discard
from llamalift.cli.options import AcceptHostKey, Folder, Json, Locked, Stack, Yes, running
from llamalift.errors import BadInput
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


def status(
    folder: Folder = None,
    stack: Stack = "local",
    everything: Annotated[bool, typer.Option("--all", help="Show every stack.")] = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Keep showing GPUs, slots, speed and spend.")
    ] = False,
    accept_host_key: AcceptHostKey = False,
    as_json: Json = False,
) -> None:
    """Show the machine, what it costs, and whether its server is still proven."""
    from llamalift.cli.status import show_all, show_status

    with running(folder, as_json) as output:
        if everything and watch:
            raise BadInput("--watch follows one stack. Leave --all out.")
        if watch:
            from llamalift.cli.watch import keep_watching

            keep_watching(output, Project.find(folder), check_stack_name(stack))
        elif everything:
            show_all(output, _project_if_any(folder))
        else:
            show_status(output, Project.find(folder), check_stack_name(stack))


def reap(
    folder: Folder = None,
    stack: Annotated[str, typer.Option("-s", "--stack", hidden=True)] = "",
    yes: Annotated[bool, typer.Option("-y", "--yes", hidden=True)] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Stop nothing.")] = False,
    install: Annotated[bool, typer.Option("--install", help="Also set up a timer.")] = False,
    uninstall: Annotated[bool, typer.Option("--uninstall", help="Remove the timer.")] = False,
    as_json: Json = False,
) -> None:
    """List all that is billing, and stop our machines that are overdue."""
    from llamalift.cli import reap as work

    with running(folder, as_json) as output:
        if uninstall:
            work.uninstall(output)
        elif not work.reap(output, _project_if_any(folder), dry_run, install):
            raise typer.Exit(1)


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


def _project_if_any(folder: Path | None) -> Project | None:
    try:
        return Project.find(folder)
    except BadInput:
        if folder:
            raise
        return None


COMMANDS = (up, down, status, reap, extend)
