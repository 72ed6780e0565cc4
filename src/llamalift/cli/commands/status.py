"""The `status` command."""

import sys
from typing import Annotated

import typer

from llamalift.cli.options import (
    AcceptHostKey,
    Folder,
    Json,
    RunningStack,
    find_stack,
    intent_with,
    project_if_any,
    running,
)
from llamalift.debug import suppress
from llamalift.errors import BadInput, LlamaliftError
from llamalift.project.project import find_project, projects_in_reach


def status(
    folder: Folder = None,
    stack: RunningStack = None,
    everything: Annotated[bool, typer.Option("--all", help="Show every stack.")] = False,
    replica: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Show this replica alone, in full.")
    ] = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Keep showing GPUs, slots, speed and spend.")
    ] = False,
    accept_host_key: AcceptHostKey = False,
    as_json: Json = False,
) -> None:
    """Show the machine, what it costs, and whether its server is still proven."""
    from llamalift.workflows.status.head_start import derive_key_ahead

    # A mistake in -C or -s is reported below.
    with suppress(LlamaliftError, OSError):
        derive_key_ahead(find_project(folder, stack), stack)

    from llamalift.workflows.stack_choice import choose_stack_to_report
    from llamalift.workflows.status.logins import logging_in

    with running(folder, as_json=as_json) as output:
        if everything and watch:
            raise BadInput("--watch follows one stack.", remedy="Leave --all out.")
        if everything and replica:
            raise BadInput("--replica is of one stack.", remedy="Leave --all out.")
        intent = intent_with(accept_host_key=accept_host_key)
        if everything:
            from llamalift.cli.render.stack.status import show_all
            from llamalift.workflows.status.workflow import status_of_all

            here = project_if_any(folder)
            show_all(output, status_of_all(here, intent, output), here)
            return
        if stack is None and not watch:
            is_for_person = sys.stdout.isatty() and not as_json
            chosen = choose_stack_to_report(
                projects_in_reach(folder), output, is_for_person=is_for_person
            )
        else:
            chosen = find_stack(folder, stack)
        chosen = chosen.at_replica(replica)
        if watch:
            from llamalift.cli.render.stack.watch import show_readings, show_replica_readings
            from llamalift.workflows.status import watch as watching

            if watching.has_several_replicas(chosen):
                show_replica_readings(output, chosen.name, watching.watch_replicas(chosen, intent))
            else:
                show_readings(output, chosen.name, watching.watch_server(chosen, intent))
            return
        with logging_in(chosen, intent):
            from llamalift.cli.render.stack.status import show_status
            from llamalift.workflows.status import workflow

            show_status(output, workflow.status(chosen, intent, output))
