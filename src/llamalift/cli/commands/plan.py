"""The `plan` command."""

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
    accept_host_key: AcceptHostKey = False,
    as_json: Json = False,
) -> None:
    """Show what `up` would rent and install. Changes nothing."""
    from llamalift.cli.render.stack.plan import show_plan
    from llamalift.workflows.plan import preview_stack
    from llamalift.workflows.stack import Stack

    with running(folder, as_json=as_json) as output:
        chosen = Stack(*find_stack_file(folder, stack))
        intent = intent_with(locked=locked, accept_host_key=accept_host_key)
        show_plan(output, chosen.name, preview_stack(chosen, intent, output))
