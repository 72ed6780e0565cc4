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
    """Write the stack's lock file anew."""
    from llamalift.workflows.plan import renew_lock
    from llamalift.workflows.stack import Stack

    with running(folder, as_json=as_json) as output:
        chosen = Stack(*find_stack_file(folder, stack))
        written = renew_lock(chosen, intent_with(accept_host_key=accept_host_key), output)
        output.say(f"Wrote {chosen.project.lock_file(chosen.name)}.")
        output.result(written.plain())
