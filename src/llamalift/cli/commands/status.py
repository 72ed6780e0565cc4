"""The `status` command."""

from typing import Annotated

import typer

from llamalift.cli.options import AcceptHostKey, Folder, Json, Stack, project_if_any, running
from llamalift.errors import BadInput
from llamalift.project.project import Project, check_stack_name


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
            show_all(output, project_if_any(folder))
        else:
            show_status(output, Project.find(folder), check_stack_name(stack))
