"""The `plan` command."""

from typing import Annotated

import typer

from llamalift.cli.options import (
    AcceptHostKey,
    Folder,
    Json,
    Locked,
    StackFile,
    find_stack_file,
    intent_with,
    running,
)


def plan(
    folder: Folder = None,
    stack: StackFile = None,
    locked: Locked = False,
    merged: Annotated[
        bool, typer.Option("--merged", help="Print the file over its bases, and plan nothing.")
    ] = False,
    accept_host_key: AcceptHostKey = False,
    as_json: Json = False,
) -> None:
    """Show what `up` would rent and install. Changes nothing."""
    from llamalift.cli.render.stack.merged import show_merged
    from llamalift.cli.render.stack.plan import show_plan
    from llamalift.workflows.plan import preview_stack
    from llamalift.workflows.setup.merged import merge_stack
    from llamalift.workflows.stack import Stack

    with running(folder, as_json=as_json) as output:
        chosen = Stack(*find_stack_file(folder, stack))
        if merged:
            show_merged(output, chosen.name, merge_stack(chosen.project, chosen.name))
            return
        intent = intent_with(locked=locked, accept_host_key=accept_host_key)
        show_plan(output, chosen.name, preview_stack(chosen, intent, output))
