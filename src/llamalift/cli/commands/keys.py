"""The `keys` command."""

from llamalift.cli.options import Folder, Json, RunningStack, find_stack, running


def keys(folder: Folder = None, stack: RunningStack = None, as_json: Json = False) -> None:
    """Print the server's key, and that of each member of its gateway."""
    from llamalift.spec.sections.gateway import SERVER_KEY
    from llamalift.workflows.keys import list_keys

    with running(folder, as_json=as_json) as output:
        result = list_keys(find_stack(folder, stack))
        if not as_json:
            output.table({SERVER_KEY: result.api_key, **result.members})
        output.result({"api_key": result.api_key, "members": result.members})
