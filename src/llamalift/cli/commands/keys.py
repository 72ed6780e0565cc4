"""The `keys` command."""

from llamalift.cli.options import Folder, Json, Stack, running
from llamalift.project.project import Project, check_stack_name


def keys(folder: Folder = None, stack: Stack = "local", as_json: Json = False) -> None:
    """Print the server's key, and that of each member of its gateway."""
    from llamalift.cli.keys import show_keys

    with running(folder, as_json) as output:
        show_keys(output, Project.find(folder), check_stack_name(stack))
