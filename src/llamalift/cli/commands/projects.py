"""The commands that work on a project's files."""

from pathlib import Path
from typing import Annotated

import typer

from llamalift.cli.options import AcceptHostKey, Folder, Json, Locked, Stack, running
from llamalift.project.project import Project, check_stack_name


def init(
    directory: Annotated[Path, typer.Argument(metavar="DIR")] = Path(),
    folder: Folder = None,
    stack: Stack = "local",
    backend: Annotated[
        str | None, typer.Option(metavar="URL", help="A team's state: s3://BUCKET or file:///DIR.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a new project, or give one a team's backend."""
    from llamalift.cli import projects

    with running(folder, as_json) as output:
        projects.init(output, (folder or Path()) / directory.expanduser(), stack, backend)


def env(folder: Folder = None, stack: Stack = "local", as_json: Json = False) -> None:
    """Print the exports for plain pulumi and fab, and create missing Pulumi stacks."""
    from llamalift.cli import projects

    with running(folder, as_json) as output:
        projects.env(output, Project.find(folder), check_stack_name(stack))


def plan(
    folder: Folder = None,
    stack: Stack = "local",
    locked: Locked = False,
    accept_host_key: AcceptHostKey = False,
    as_json: Json = False,
) -> None:
    """Show what `up` would rent and install. Changes nothing."""
    from llamalift.cli import planning

    with running(folder, as_json) as output:
        planning.show_plan(output, Project.find(folder), check_stack_name(stack))


def lock(
    folder: Folder = None,
    stack: Stack = "local",
    accept_host_key: AcceptHostKey = False,
    as_json: Json = False,
) -> None:
    """Write the stack's lock file anew."""
    from llamalift.cli import planning

    with running(folder, as_json) as output:
        planning.renew_lock(output, Project.find(folder), check_stack_name(stack))


COMMANDS = (init, env, plan, lock)
