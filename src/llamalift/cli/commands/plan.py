"""The `plan` command."""

from llamalift.cli.options import (
    AcceptHostKey,
    Folder,
    Json,
    Locked,
    StackName,
    find_stack,
    intent_with,
    running,
)


def plan(
    folder: Folder = None,
    stack: StackName = "local",
    locked: Locked = False,
    accept_host_key: AcceptHostKey = False,
    as_json: Json = False,
) -> None:
    """Show what `up` would rent and install. Changes nothing."""
    from llamalift.cli.render.stack.plan import show_plan
    from llamalift.workflows.plan import preview_stack

    with running(folder, as_json=as_json) as output:
        chosen = find_stack(folder, stack)
        intent = intent_with(locked=locked, accept_host_key=accept_host_key)
        show_plan(output, chosen.name, preview_stack(chosen, intent, output))
