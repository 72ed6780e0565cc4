"""The `lock` command."""

from llamalift.cli.options import (
    AcceptHostKey,
    Folder,
    Json,
    StackFile,
    find_stack_file,
    intent_with,
    running,
)


def lock(
    folder: Folder = None,
    stack: StackFile = None,
    accept_host_key: AcceptHostKey = False,
    as_json: Json = False,
) -> None:
    """Write the stack's lock file anew, and say what that changed."""
    from llamalift.cli.render.stack.lock import show_lock
    from llamalift.workflows.lock import renew_lock
    from llamalift.workflows.stack import Stack

    with running(folder, as_json=as_json) as output:
        chosen = Stack(*find_stack_file(folder, stack))
        intent = intent_with(accept_host_key=accept_host_key)
        show_lock(output, renew_lock(chosen, intent, output))
