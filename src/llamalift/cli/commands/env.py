"""The `env` command."""

from llamalift.cli.options import Folder, Json, Stack, running
from llamalift.project.project import Project, check_stack_name


def env(folder: Folder = None, stack: Stack = "local", as_json: Json = False) -> None:
    """Print the exports for plain pulumi and fab, and create missing Pulumi stacks."""
    from llamalift.cli import projects

    with running(folder, as_json) as output:
        projects.env(output, Project.find(folder), check_stack_name(stack))
