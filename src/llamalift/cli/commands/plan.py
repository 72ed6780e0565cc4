"""The `plan` command."""

from llamalift.cli.options import AcceptHostKey, Folder, Json, Locked, Stack, running
from llamalift.project.project import Project, check_stack_name


def plan(
    folder: Folder = None,
    stack: Stack = "local",
    locked: Locked = False,
    accept_host_key: AcceptHostKey = False,
    as_json: Json = False,
) -> None:
    """Show what `up` would rent and install. Changes nothing."""
    from llamalift.cli import planning

    with running(folder, as_json) as output:
        planning.show_plan(output, Project.find(folder), check_stack_name(stack))
