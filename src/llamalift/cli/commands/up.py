"""The `up` command."""

from typing import Annotated

import typer

from llamalift.cli.options import (
    AcceptHostKey,
    Discard,
    Folder,
    Json,
    Locked,
    StackFile,
    Yes,
    find_stack_file,
    intent_with,
    running,
)


def up(
    folder: Folder = None,
    stack: StackFile = None,
    yes: Yes = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace a machine that no longer suits the stack.")
    ] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until there is stock.")] = False,
    without_volume: Annotated[
        bool, typer.Option("--without-volume", help="Rent a machine without the stack's volume.")
    ] = False,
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
    from llamalift.workflows.up.head_start import starting_ahead

    with running(folder, as_json=as_json) as output:
        project, name = find_stack_file(folder, stack)
        with starting_ahead(project, name) as head_start:
            from llamalift.cli.render.stack.up import show_up
            from llamalift.workflows.stack import Stack
            from llamalift.workflows.up import workflow

            intent = intent_with(
                yes=yes,
                replace=replace,
                wait=wait,
                without_volume=without_volume,
                rotate=rotate,
                discard=discard,
                locked=locked,
                accept_host_key=accept_host_key,
            )
            chosen = Stack(project, name)
            result = workflow.up(chosen, intent, output, connect=connect, head_start=head_start)
        show_up(output, chosen, result, connect=connect)
