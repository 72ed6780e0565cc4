"""The `reap` command."""

from typing import Annotated

import typer

from llamalift.cli.options import Folder, Json, project_if_any, running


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
        elif not work.reap(output, project_if_any(folder), dry_run, install):
            raise typer.Exit(1)
