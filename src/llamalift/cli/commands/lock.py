"""The `lock` command."""

from llamalift.cli.options import AcceptHostKey, Folder, Json, Stack, running
from llamalift.project.project import Project, check_stack_name


def lock(
    folder: Folder = None,
    stack: Stack = "local",
    accept_host_key: AcceptHostKey = False,
    as_json: Json = False,
) -> None:
    """Write the stack's lock file anew."""
    from llamalift.cli import planning

    with running(folder, as_json) as output:
        planning.renew_lock(output, Project.find(folder), check_stack_name(stack))
