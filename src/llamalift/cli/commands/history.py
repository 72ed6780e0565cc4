"""The `history` command."""

from typing import Annotated

import typer

from llamalift.cli.options import Folder, Json, intent_with, project_if_any, running, stack_option
from llamalift.errors import BadInput
from llamalift.project.project import all_projects, check_stack_name, projects_in_reach


def history(
    folder: Folder = None,
    stack: Annotated[str | None, stack_option("Only this stack, and its benchmarks.")] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Count every project on this computer.")
    ] = False,
    as_csv: Annotated[
        bool, typer.Option("--csv", help="Print a row for each month of each machine.")
    ] = False,
    as_json: Json = False,
) -> None:
    """List the machines that were rented, with their hours and cost by stack and month."""
    from llamalift.cli.render.stack.history import show_history, write_csv
    from llamalift.workflows.status.history import list_rentals

    with running(folder, as_json=as_json) as output:
        if as_csv and as_json:
            raise BadInput("--csv and --json are two formats.", remedy="Leave one of them out.")
        here = project_if_any(folder)
        is_all = everything or here is None
        projects = projects_in_reach(folder) if here else []
        if is_all:
            projects += all_projects()
        name = None if stack is None else check_stack_name(stack)
        rentals = list_rentals(projects, name, intent_with(), output)
        if as_csv:
            write_csv(rentals)
        else:
            show_history(output, rentals, None if is_all else here)
